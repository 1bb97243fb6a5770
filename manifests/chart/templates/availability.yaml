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
