{{- define "pilotage.name" -}}
{{- contains "pilotage" .Release.Name | ternary .Release.Name (print .Release.Name "-pilotage") -}}
{{- end }}

{{/* For objects that belong to no namespace. */}}
{{- define "pilotage.globalName" -}}
{{- $name := include "pilotage.name" . -}}
{{- eq $name .Release.Namespace | ternary $name (print .Release.Namespace "-" $name) -}}
{{- end }}

{{- define "pilotage.selector" -}}
app.kubernetes.io/name: pilotage
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "pilotage.metadata" -}}
name: {{ include "pilotage.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "pilotage.selector" . | nindent 2 }}
{{- end }}

{{- define "pilotage.subjects" -}}
subjects:
- kind: ServiceAccount
  name: {{ include "pilotage.name" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}

{{- define "pilotage.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* An image tag for a version such as v1.34.3-gke.100, or v1.34 as Argo CD may report it. */}}
{{- define "pilotage.clusterVersion" -}}
{{- $version := regexFind "[0-9]+[.][0-9]+([.][0-9]+)?" . | required "set scheduler.image.tag: the cluster's version cannot be read" | semver -}}
v{{ $version.Major }}.{{ $version.Minor }}.{{ $version.Patch }}
{{- end }}

{{- define "pilotage.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "pilotage.policy" -}}
{{- $policy := merge (deepCopy .Values.policy) (dict "apiVersion" "pilotage/v1" "kind" "Policy") -}}
{{- $profiles := $policy.profiles | default (list dict) -}}
{{- range $profiles -}}
  {{- $_ := set . "schedulerName" (.schedulerName | default $.Values.schedulerName) -}}
  {{- if eq .schedulerName "default-scheduler" -}}
    {{- fail "schedulerName: default-scheduler is the cluster's own, and the two would fight over its pods" -}}
  {{- end -}}
{{- end -}}
{{- $_ := set $policy "profiles" $profiles -}}
{{- $lease := dict "leaderElect" true "resourceNamespace" .Release.Namespace "resourceName" (include "pilotage.name" .) -}}
{{- $_ := set $policy "leaderElection" (mergeOverwrite ($policy.leaderElection | default dict) $lease) -}}
{{- with concat ($policy.load | default list) (keys .Values.plugins | sortAlpha) | uniq -}}
  {{- $_ := set $policy "load" . -}}
{{- end -}}
{{- toYaml $policy -}}
{{- end }}

{{/* The rules in files/permissions.yaml for the plugins that the policy enables. */}}
{{- define "pilotage.rules" -}}
{{- $table := .Files.Get "files/permissions.yaml" | fromYaml -}}
{{- $policy := include "pilotage.policy" . | fromYaml -}}
{{- $wanted := $table.core -}}
{{- $queueing := or (dig "queue" "enabled" false .Values.AsMap) (include "pilotage.addsGate" .) -}}
{{- range $profile := $policy.profiles -}}
  {{- $names := keys $table.default | sortAlpha -}}
  {{- range dig "plugins" "multiPoint" "disabled" list $profile -}}
    {{- $names = eq .name "*" | ternary list (without $names .name) -}}
  {{- end -}}
  {{- range $profile.plugins -}}
    {{- range .enabled }}{{ $names = append $names .name }}{{ end -}}
  {{- end -}}
  {{- range $profile.pluginConfig -}}
    {{- if eq (dig "args" "source" "type" "" .) "Prometheus" }}{{ $names = without $names .name }}{{ end -}}
    {{- $config := . -}}
    {{- range $argument, $rules := get $table.byArgument .name | default dict -}}
      {{- if and (has $config.name $names) (get ($config.args | default dict) $argument) -}}
        {{- $wanted = concat $wanted $rules -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- range $names -}}
    {{- $queueing = or $queueing (has . $table.queueing) -}}
    {{- $wanted = concat $wanted (get $table.default . | default (get $table.optIn .) | default list) -}}
  {{- end -}}
{{- end -}}
{{- range uniq $wanted -}}
{{- $verbs := eq $policy.mode "shadow" | ternary (without .verbs "create" "patch") .verbs -}}
{{- if $verbs }}
- apiGroups: [{{ .group | default "" | quote }}]
  resources: [{{ join ", " .resources }}]
  verbs: [{{ join ", " $verbs }}]
{{- end -}}
{{- end -}}
{{- if $queueing }}
- apiGroups: [""]
  resources: [pods]
  verbs: [patch]
{{- end -}}
{{- end }}

{{- define "pilotage.addsGate" -}}
{{- if and .Values.routing.enabled .Values.routing.gate }}true{{ end -}}
{{- end }}
