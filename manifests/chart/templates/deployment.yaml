{{- $shadow := eq .Values.policy.mode "shadow" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "pilotage.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # A replica with a bad policy never becomes ready, so it never replaces a good one.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "pilotage.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "pilotage.selector" . | nindent 8 }}
      annotations:
        kubectl.kubernetes.io/default-container: pilotage
        checksum/policy: {{ include (print .Template.BasePath "/configmap.yaml") . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # Pilotage's own pods must never wait for Pilotage.
      schedulerName: default-scheduler
      serviceAccountName: {{ include "pilotage.name" . }}
      priorityClassName: {{ .Values.priorityClassName | default (include "pilotage.globalName" .) }}
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  {{- include "pilotage.selector" . | nindent 18 }}
      {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      initContainers:
      # Pilotage writes kube-scheduler's configuration, so the two cannot drift apart.
      - name: configure
        {{- include "pilotage.image" . | nindent 8 }}
        command:
        - sh
        - -c
        - pilotage scheduler-config --config /etc/pilotage/policy.yaml --url http://127.0.0.1:8888 > /etc/scheduler/config.yaml
        {{- with .Values.extraEnv }}
        env:
          {{- toYaml . | nindent 8 }}
        {{- end }}
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        {{- include "pilotage.confined" . | nindent 8 }}
        volumeMounts:
        - {name: policy, mountPath: /etc/pilotage, readOnly: true}
        - {name: scheduler, mountPath: /etc/scheduler}
        {{- with .Values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      # As a sidecar it is ready before kube-scheduler starts, and stops after it.
      - name: pilotage
        restartPolicy: Always
        {{- include "pilotage.image" . | nindent 8 }}
        args:
        - serve
        - --config=/etc/pilotage/policy.yaml
        - --port=8888
        - --probe-host=$(POD_IP)
        - --probe-port=8889
        {{- range .Values.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        {{- with .Values.extraEnv }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        ports:
        - {name: metrics, containerPort: 8889}
        {{- if not $shadow }}
        startupProbe:
          httpGet: {path: /readyz, port: 8889}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 300
        {{- end }}
        readinessProbe:
          httpGet: {path: /readyz, port: 8889}
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: 8889}
          timeoutSeconds: 10
          failureThreshold: 6
        resources:
          {{- toYaml .Values.resources | nindent 10 }}
        {{- include "pilotage.confined" . | nindent 8 }}
        volumeMounts:
        - {name: policy, mountPath: /etc/pilotage, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        {{- with .Values.extraVolumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      containers:
      - name: kube-scheduler
        image: "{{ .Values.scheduler.image.repository }}:{{ .Values.scheduler.image.tag | default (include "pilotage.clusterVersion" .Capabilities.KubeVersion.Version) }}"
        command:
        - kube-scheduler
        - --config=/etc/scheduler/config.yaml
        {{- range .Values.scheduler.extraArgs }}
        - {{ quote . }}
        {{- end }}
        {{- if eq (toString .Values.scheduler.clientCertificates) "false" }}
        args:
        - --authentication-skip-lookup
        {{- end }}
        readinessProbe:
          httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
        livenessProbe:
          {{- if $shadow }}
          httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
          {{- else }}
          # Pilotage's port: a scheduler whose Pilotage cannot answer should give up the Lease.
          httpGet: {path: /readyz, port: 8889}
          {{- end }}
          timeoutSeconds: 10
          failureThreshold: 3
        resources:
          {{- toYaml .Values.scheduler.resources | nindent 10 }}
        {{- include "pilotage.confined" . | nindent 8 }}
        volumeMounts:
        - {name: scheduler, mountPath: /etc/scheduler, readOnly: true}
      volumes:
      - name: policy
        projected:
          sources:
          - configMap: {name: {{ include "pilotage.name" . }}}
          {{- with .Values.pluginsConfigMap }}
          - configMap: {name: {{ quote . }}}
          {{- end }}
      - {name: scheduler, emptyDir: {}}
      - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
      {{- with .Values.extraVolumes }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
