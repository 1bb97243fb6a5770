# The policy of --demo, when no --config is given.
apiVersion: pilotage/v1
kind: Policy
load: [demo_rule.py, demo_usage.py]
profiles:
# The default profile. MadeUpUsage only reports and NoMaintenance is audited, so neither decides.
- schedulerName: default-scheduler
  plugins:
    multiPoint:
      enabled: [{name: MadeUpUsage}, {name: NoMaintenance, audit: true}]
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
# For the three teams that share the training pool. Nobody is evicted, so the demo stays as it is.
# Their pods have no timestamps, so waits and deadlines count from the present.
- schedulerName: pilotage-teams
  plugins:
    multiPoint:
      enabled: [{name: FairShare}, {name: Backfill}]
  pluginConfig:
  - name: Backfill
    args: {reserveAfterSeconds: 0}
  - name: Coscheduling
    args: {topologyLevels: [example.com/rack]}
  - name: FairShare
    args:
      reclaim: Never
      queues:
      - {name: language, namespaces: [language], nodeSelector: {pool: training}, guarantee: {nvidia.com/gpu: 20}}
      - {name: ranking, namespaces: [ranking], nodeSelector: {pool: training}, guarantee: {nvidia.com/gpu: 12}}
      - {name: vision, namespaces: [vision], nodeSelector: {pool: training}, guarantee: {nvidia.com/gpu: 16}, limit: {nvidia.com/gpu: 40}}
