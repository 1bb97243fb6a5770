# Keep pods off busy nodes, by metrics-server, and near their data.
apiVersion: pilotage/v1
kind: Policy
profiles:
- schedulerName: pilotage
  plugins:
    multiPoint:
      enabled: [{name: LoadAware, weight: 2}, {name: DataLocality, weight: 2}]
  pluginConfig:
  - name: LoadAware
    args:
      source: {type: MetricsServer}
      intervalSeconds: 15
      usageThresholds: {cpu: 65, memory: 95}
