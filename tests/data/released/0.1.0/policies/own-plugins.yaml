# Plugins from files. A failure of the price score must not keep a pod from starting.
apiVersion: pilotage/v1
kind: Policy
load: [../plugins/maintenance.py, ../plugins/cheapest.py, ../plugins/pending_too_long.py]
profiles:
- schedulerName: pilotage
  plugins:
    multiPoint:
      enabled:
      - name: MaintenanceWindow
      - {name: CheapestNode, weight: 2, onError: skip}
      - name: PendingTooLong
  pluginConfig:
  - name: CheapestNode
    args: {url: "http://prices.ops.svc/hourly.json"}
