# Two ranks of torch.distributed, in pods with a GPU each, exchange their data through gdrd's relay.
# Their image knows nothing of gdrd.
apiVersion: v1
kind: Service
metadata:
  name: ranks
spec:
  # This gives the pods their names in DNS, by which the second rank finds the first.
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {job-name: nccl}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: nccl
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  # If one rank lands on a node with no GPU for the other, this ends its wait. It limits the whole run.
  activeDeadlineSeconds: 1800
  template:
    spec:
      restartPolicy: Never
      subdomain: ranks
      # The plugin serves only ranks on one node. That node must have a free GPU for each of them.
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector: {matchLabels: {job-name: nccl}}
              topologyKey: kubernetes.io/hostname
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      initContainers:
        - name: tools
          image: gdrd
          command: [cp, -r, /opt/gdrd/bin, /opt/gdrd/lib, /tools]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: tools, mountPath: /tools}]
      containers:
        - name: rank
          image: pytorch/pytorch:2.11.0-cuda13.0-cudnn9-runtime
          command: [/opt/gdrd/bin/gdrctl, share, --nccl, --, python3, -c]
          args:
            - |
              import os, torch, torch.distributed as dist
              rank = int(os.environ["JOB_COMPLETION_INDEX"])
              dist.init_process_group("nccl", rank=rank, world_size=2)
              tensor = torch.ones(1 << 20, device="cuda")
              dist.all_reduce(tensor)
              print("The sum is", tensor[0].item())
              dist.destroy_process_group()
          env:
            - {name: GDRD_KEY, valueFrom: {secretKeyRef: {name: gdrd-key, key: key}}}
            - {name: MASTER_ADDR, value: nccl-0.ranks}
            - {name: MASTER_PORT, value: "29500"}
          resources: {limits: {nvidia.com/gpu: 1}}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: gdrd, mountPath: /run/gdrd, readOnly: true}
            - {name: tools, mountPath: /opt/gdrd, readOnly: true}
      volumes:
        - {name: gdrd, persistentVolumeClaim: {claimName: gdrd-socket, readOnly: true}}
        - {name: tools, emptyDir: {}}
