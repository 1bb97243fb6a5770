{{- $name := include "pilotage.name" . }}
{{- $global := include "pilotage.globalName" . -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "pilotage.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $global }}
rules:
{{- include "pilotage.rules" . }}
{{- with .Values.extraRules }}
{{ toYaml . }}
{{- end }}
{{- range $role := list $global "system:kube-scheduler" "system:volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ eq $role $global | ternary $global (print $global "-" (trimPrefix "system:" $role)) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
{{ include "pilotage.subjects" $ }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "pilotage.metadata" . | nindent 2 }}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ $name }}]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "pilotage.metadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
{{ include "pilotage.subjects" . }}
{{- if ne (toString .Values.scheduler.clientCertificates) "false" }}
---
# kube-scheduler reads the cluster's authority there, to authenticate those who call its own port.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $global }}-authentication-reader
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
{{ include "pilotage.subjects" . }}
{{- end }}
