# A second scheduler named pilotage: kubectl apply -k manifests
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- plain/namespace.yaml
- plain/pilotage.yaml
images:
- name: pilotage
  newName: pilotage # Where you pushed the image.
- name: registry.k8s.io/kube-scheduler
  newTag: v1.34.3 # The cluster's version.
# The name gets a hash of the files, so a change to one of them restarts the pods. It must differ
# from the Lease's, or kustomize puts that hash into the Role's `resourceNames` as well.
configMapGenerator:
- name: pilotage-policy
  namespace: pilotage
  files:
  - plain/policy.yaml
patches:
- target: {kind: Deployment, name: pilotage}
  patch: |
    - op: replace
      path: /spec/template/spec/volumes/0/projected/sources/0/configMap/name
      value: pilotage-policy
