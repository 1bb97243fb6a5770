{{- if .Values.routing.enabled -}}
{{- $stable := semverCompare ">=1.36-0" (include "pilotage.clusterVersion" .Capabilities.KubeVersion.Version) -}}
{{- $apiVersion := .Values.routing.apiVersion | default (printf "admissionregistration.k8s.io/%s" (ternary "v1" "v1beta1" $stable)) -}}
{{- $names := list "default-scheduler" -}}
{{- range (include "pilotage.policy" . | fromYaml).profiles }}{{ $names = append $names .schedulerName }}{{ end -}}
apiVersion: {{ $apiVersion }}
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
    expression: object.spec.schedulerName in {{ toJson $names }}
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        object.spec.schedulerName != "default-scheduler" ? [] :
        [JSONPatch{op: "replace", path: "/spec/schedulerName", value: {{ quote .Values.schedulerName }}}]
  {{- if include "pilotage.addsGate" . }}
  # The API server refuses a gate on a pod that names its node, and the same gate twice.
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        object.spec.?nodeName.orValue("") != ""
        || object.spec.?schedulingGates.orValue([]).exists(gate, gate.name == "pilotage/queue") ? [] :
        has(object.spec.schedulingGates) ?
        [JSONPatch{op: "add", path: "/spec/schedulingGates/-", value: {"name": "pilotage/queue"}}] :
        [JSONPatch{op: "add", path: "/spec/schedulingGates", value: [{"name": "pilotage/queue"}]}]
  {{- end }}
---
apiVersion: {{ $apiVersion }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ include "pilotage.globalName" . }}
spec:
  policyName: {{ include "pilotage.globalName" . }}
{{- end }}
