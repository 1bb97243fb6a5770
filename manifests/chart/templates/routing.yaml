{{- if .Values.routing.enabled -}}
apiVersion: {{ .Values.routing.apiVersion }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ include "pilotage.globalName" . }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchLabels:
        pilotage/scheduler: {{ quote .Values.schedulerName }}
      # Pilotage's own pods must never wait for Pilotage, nor must the cluster's.
      matchExpressions:
      - key: kubernetes.io/metadata.name
        operator: NotIn
        values: [kube-system, {{ quote .Release.Namespace }}]
  matchConditions:
  - name: asks-for-no-other-scheduler
    expression: object.spec.schedulerName == "default-scheduler"
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: '[JSONPatch{op: "replace", path: "/spec/schedulerName", value: {{ quote .Values.schedulerName }}}]'
---
apiVersion: {{ .Values.routing.apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ include "pilotage.globalName" . }}
spec:
  policyName: {{ include "pilotage.globalName" . }}
{{- end }}
