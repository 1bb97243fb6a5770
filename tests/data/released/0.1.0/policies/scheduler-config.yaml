# pilotage scheduler-config --config policy.yaml
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
profiles:
- schedulerName: default-scheduler
extenders:
- urlPrefix: http://127.0.0.1:8888
  filterVerb: filter
  preemptVerb: preempt
  prioritizeVerb: prioritize
  weight: 5
  nodeCacheCapable: true
  httpTimeout: 10s
- urlPrefix: http://127.0.0.1:8888
  bindVerb: bind
  nodeCacheCapable: true
  httpTimeout: 15m
