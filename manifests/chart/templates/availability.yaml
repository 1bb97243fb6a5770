apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "pilotage.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "pilotage.selector" . | nindent 6 }}
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "pilotage.globalName" . }}
value: 1000000000
description: For Pilotage, which other pods need in order to start.
{{- end }}
{{- /* With --reuse-values, an older release has no such value. */}}
{{- if dig "enabled" true (.Values.flowSchema | default dict) }}
---
# On a busy API server, the Lease must not wait behind this account's own binds and lists.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: {{ include "pilotage.globalName" . }}-leader-election
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 210
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: {{ include "pilotage.name" . }}
        namespace: {{ .Release.Namespace | quote }}
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [get, create, update]
      namespaces: [{{ .Release.Namespace | quote }}]
{{- end }}
