# Pods ask for this scheduler with `spec.schedulerName`.
schedulerName: pilotage
replicas: 2

# Build the image from the Dockerfile, and push it where the cluster can pull it.
image:
  repository: pilotage
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Pilotage's policy. The chart adds the Lease, and `schedulerName` to a profile that has none.
policy:
  mode: decide
  clientConnection: {qps: 200, burst: 400}

# Plugin files by name, which are loaded for you:
#   --set-file 'plugins.maintenance\.py=maintenance.py'
plugins: {}
# Or a ConfigMap of your own. List its files under `policy.load`, and restart after a change.
pluginsConfigMap: ""
# RBAC rules for what your own plugins read or write. `pilotage check` names them.
extraRules: []

# More flags for `pilotage serve`, and its environment and volumes.
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
resources:
  requests: {cpu: 500m, memory: 512Mi}
  limits: {memory: 2Gi}

scheduler:
  image:
    repository: registry.k8s.io/kube-scheduler
    # Default: the cluster's version, with patch 0 if only v1.34 or the like is reported.
    tag: ""
  resources:
    requests: {cpu: 200m, memory: 256Mi}
    limits: {memory: 2Gi}
  # Let kube-scheduler's own port (10259) accept the cluster's client certificates, beside tokens.
  # This needs a RoleBinding in kube-system, so turn it off on GKE Autopilot.
  clientCertificates: true
  # More flags for kube-scheduler, such as --feature-gates=GenericWorkload=true.
  extraArgs: []

# Serves the Lease at the API server's priority level for leader election.
flowSchema:
  enabled: true

# Default: a class of the chart's own, just below the system's.
priorityClassName: ""
nodeSelector: {}
tolerations: []
podAnnotations: {}

# These two need the Prometheus Operator.
serviceMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
# A ConfigMap with the label `grafana_dashboard`, which Grafana's sidecar loads.
grafanaDashboard:
  enabled: false
  labels: {}

# Lets Pilotage patch pods, to remove the gate `pilotage/queue`. Our queue plugins and
# `routing.gate` imply it. Set it for a queue plugin of your own, or while gated pods remain.
queue:
  enabled: false

# Sends the new pods of namespaces labelled `pilotage/scheduler=<schedulerName>` to this scheduler.
# The API server must serve MutatingAdmissionPolicy, which it does by default from 1.36.
routing:
  enabled: false
  # Default: v1 from Kubernetes 1.36, and v1beta1 before.
  apiVersion: ""
  # Also give those pods the gate `pilotage/queue`.
  gate: false
