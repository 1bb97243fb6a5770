# Lets Pilotage read the ConfigMap of seat_limit.py, and no other.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: pilotage-seats, namespace: licences}
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [seats]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: pilotage-seats, namespace: licences}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pilotage-seats}
subjects:
- {kind: ServiceAccount, name: pilotage, namespace: pilotage}
