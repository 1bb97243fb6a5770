apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "pilotage.metadata" . | nindent 2 }}
data:
  policy.yaml: |
    {{- include "pilotage.policy" . | nindent 4 }}
  {{- with .Values.plugins }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
