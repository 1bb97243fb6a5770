# For answers that have every key.
apiVersion: pilotage/v1
kind: Policy
load: [plugins/every_hook.py]
profiles:
- schedulerName: default-scheduler
  plugins:
    multiPoint:
      enabled: [{name: EveryHook}, {name: PreemptionGuard}]
- schedulerName: pilotage-demo
  plugins:
    multiPoint:
      enabled: [{name: GPUShare}, {name: PoolQuota}]
  pluginConfig:
  - name: PoolQuota
    args:
      quotas:
      - {name: data-batch, namespaces: [data], nodeSelector: {pool: batch}, limits: {cpu: 24}}
