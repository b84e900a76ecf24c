apiVersion: v1
kind: Namespace
metadata:
  name: gdrd
  labels:
    pod-security.kubernetes.io/enforce: privileged
