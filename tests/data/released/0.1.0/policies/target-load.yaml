# Fill nodes to half of their CPU, by Prometheus, so that the autoscaler can remove the rest.
apiVersion: pilotage/v1
kind: Policy
mode: decide
profiles:
- schedulerName: pilotage
  plugins:
    multiPoint:
      enabled: [{name: TargetLoadPacking}]
    score:
      # These two spread pods, which would undo the packing.
      disabled: [{name: NodeResourcesFit}, {name: NodeResourcesBalancedAllocation}]
  pluginConfig:
  - name: TargetLoadPacking
    args:
      targetUtilization: 50
      source:
        type: Prometheus
        url: http://prometheus.monitoring.svc:9090
