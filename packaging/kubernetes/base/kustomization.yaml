apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: gdrd
resources:
  - namespace.yaml
  - daemonset.yaml
configMapGenerator:
  - name: gdrd
    files: [gdrd.conf]
    # Under one name, a change reaches running pods, where 'gdrctl reload' applies it.
    options: {disableNameSuffixHash: true}
