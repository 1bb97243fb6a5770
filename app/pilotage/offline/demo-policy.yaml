# The policy of --demo, when no --config is given.
apiVersion: pilotage/v1
kind: Policy
load: [demo_usage.py]
profiles:
# The default profile. MadeUpUsage only reports, and takes no part in a decision.
- schedulerName: default-scheduler
  plugins:
    multiPoint:
      enabled: [{name: MadeUpUsage}]
# For the demo's pods that share a GPU, or come under a quota.
- schedulerName: pilotage-demo
  plugins:
    multiPoint:
      enabled: [{name: GPUShare}, {name: PoolQuota}]
  pluginConfig:
  - name: PoolQuota
    args:
      quotas:
      - {name: data-batch, namespaces: [data], nodeSelector: {pool: batch}, limits: {cpu: 24}}
