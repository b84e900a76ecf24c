# Each pod has its own GPU, and both have the domain's IMEX channel. The importer maps the buffer by
# its fabric handle.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gdrd-example
resources: [../two-pods, domain.yaml]
patches:
  - target: {kind: Pod}
    patch: |
      - op: add
        path: /spec/resourceClaims
        value: [{name: channel, resourceClaimTemplateName: gdrd-channel}]
      - op: add
        path: /spec/containers/0/resources
        value: {limits: {nvidia.com/gpu: 1}, claims: [{name: channel}]}
      - {op: add, path: /spec/containers/0/env/-, value: {name: FABRIC, value: require}}
