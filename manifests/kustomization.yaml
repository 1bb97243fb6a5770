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
# The name gets a hash of the files, so a change to one of them restarts the pods.
configMapGenerator:
- name: pilotage
  namespace: pilotage
  files:
  - plain/policy.yaml
