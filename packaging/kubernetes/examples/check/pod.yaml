# The job starts only if its own view of the node has no error. Give both containers your job's image,
# resources and security context, since those are what is checked.
apiVersion: v1
kind: Pod
metadata:
  name: checked-job
spec:
  restartPolicy: Never
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  initContainers:
    - name: check
      image: gdrd
      command: [gdrctl, check]
      terminationMessagePolicy: FallbackToLogsOnError
      resources: {limits: {nvidia.com/gpu: 1}}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: gdrd, mountPath: /run/gdrd, readOnly: true}]
  containers:
    - name: job
      image: gdrd
      command: [gdrctl, topo]
      resources: {limits: {nvidia.com/gpu: 1}}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumeMounts: [{name: gdrd, mountPath: /run/gdrd, readOnly: true}]
  volumes:
    - {name: gdrd, persistentVolumeClaim: {claimName: gdrd-socket, readOnly: true}}
