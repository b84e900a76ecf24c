# Each pod has its own GPU, and there is no IMEX. gdrd gives the importer a copy.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gdrd-example
resources: [../two-pods]
patches:
  - target: {kind: Pod}
    patch: |
      - {op: add, path: /spec/containers/0/resources, value: {limits: {nvidia.com/gpu: 1}}}
      - {op: add, path: /spec/containers/0/env/-, value: {name: ALLOW_COPY, value: "1"}}
