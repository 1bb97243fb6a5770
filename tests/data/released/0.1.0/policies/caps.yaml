# The ml teams hold at most 8 A100s between them, and no workload has over 30% of its replicas on spot.
apiVersion: pilotage/v1
kind: Policy
profiles:
- schedulerName: pilotage
  plugins:
    multiPoint:
      enabled: [{name: PoolQuota}, {name: ReplicaShare}]
  pluginConfig:
  - name: PoolQuota
    args:
      quotas:
      - name: ml-a100
        namespaces: [ml, ml-research]
        nodeSelector: {pool: a100}
        limits: {nvidia.com/gpu: 8}
  - name: ReplicaShare
    args:
      rules:
      - name: spot
        nodeSelector: {capacity: spot}
        maxPercent: 30
