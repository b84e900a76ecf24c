apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata:
  name: gdrd-example
spec:
  numNodes: 1
  channel:
    resourceClaimTemplate: {name: gdrd-channel}
