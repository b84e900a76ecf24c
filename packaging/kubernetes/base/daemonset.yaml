apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gdrd
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gdrd}
  # The new pod starts beside the old one, and takes over its exports before that one is deleted.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gdrd}
    spec:
      # Node Feature Discovery sets these labels for an NVIDIA device, even without a driver.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: feature.node.kubernetes.io/pci-10de.present, operator: Exists}
              - matchExpressions:
                  - {key: feature.node.kubernetes.io/pci-0302_10de.present, operator: Exists}
              - matchExpressions:
                  - {key: nvidia.com/gpu.present, operator: Exists}
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      # gdrd identifies its callers by their pids on the host.
      hostPID: true
      # gdrd must see the host's RDMA devices and GIDs. It opens no port.
      hostNetwork: true
      # A pod that has been replaced stays for up to a month while NCCL jobs use its relay. Any other
      # stops at once.
      terminationGracePeriodSeconds: 2592000
      containers:
        - name: gdrd
          image: gdrd
          command: [start-on-node]
          # This gives it every GPU without claiming one, and the host's cgroup namespace.
          securityContext: {privileged: true, readOnlyRootFilesystem: true}
          # There is no memory limit, because the helpers' CUDA contexts make the use vary, and an
          # OOM kill would lose every export. The relay for NCCL runs here too, and needs a core for
          # each GPU that it serves. docs/kubernetes.md shows how to request them.
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          # During an update both pods reach the same socket, so only the state file tells which of
          # them serves.
          startupProbe:
            exec:
              command: [sh, -c, 'grep -qx serving /run/gdrd-pod/state && gdrctl ls --space none']
            periodSeconds: 2
            timeoutSeconds: 10
            failureThreshold: 150
          # This does not ask the server. An update deletes an old pod at once if it is not ready, so
          # a server that keeps crashing would lose its exports just when the fix arrives. There is
          # no liveness probe for the same reason: the keeper restarts a server that hangs.
          readinessProbe:
            exec: {command: [grep, -qx, serving, /run/gdrd-pod/state]}
            timeoutSeconds: 10
          lifecycle:
            preStop:
              exec: {command: [await-relay]}
          volumeMounts:
            - {name: config, mountPath: /etc/gdrd, readOnly: true}
            - {name: socket, mountPath: /run/gdrd}
            - {name: operator-socket, mountPath: /run/gdrd-admin}
            - {name: pod-state, mountPath: /run/gdrd-pod}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: devices, mountPath: /host/dev, readOnly: true}
            # This is the parent of the driver's root, because the root itself is mounted later.
            - {name: driver, mountPath: /run/nvidia, readOnly: true, mountPropagation: HostToContainer}
            - {name: labels, mountPath: /etc/kubernetes/node-feature-discovery/features.d}
            - {name: metrics, mountPath: /var/lib/gdrd}
      volumes:
        - {name: config, configMap: {name: gdrd}}
        - {name: socket, hostPath: {path: /run/gdrd, type: DirectoryOrCreate}}
        - {name: operator-socket, hostPath: {path: /run/gdrd-admin, type: DirectoryOrCreate}}
        - {name: pod-state, emptyDir: {medium: Memory}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup}}
        - {name: devices, hostPath: {path: /dev}}
        - {name: driver, hostPath: {path: /run/nvidia, type: DirectoryOrCreate}}
        - name: labels
          hostPath: {path: /etc/kubernetes/node-feature-discovery/features.d, type: DirectoryOrCreate}
        - {name: metrics, hostPath: {path: /var/lib/gdrd, type: DirectoryOrCreate}}
