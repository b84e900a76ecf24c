# gdrd's socket folder for the namespace gdrd-example. Pod Security allows a claim where it forbids a
# hostPath. Each namespace needs a volume of its own, which only an administrator can make.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: gdrd-socket-gdrd-example
spec:
  hostPath: {path: /run/gdrd, type: Directory}
  accessModes: [ReadOnlyMany]
  capacity: {storage: 1Ki}
  storageClassName: ""
  claimRef: {namespace: gdrd-example, name: gdrd-socket}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: gdrd-socket
  namespace: gdrd-example
spec:
  volumeName: gdrd-socket-gdrd-example
  accessModes: [ReadOnlyMany]
  resources:
    requests: {storage: 1Ki}
  storageClassName: ""
