apiVersion: v1
kind: Namespace
metadata:
  name: gdrd-example
  labels:
    pod-security.kubernetes.io/enforce: restricted
