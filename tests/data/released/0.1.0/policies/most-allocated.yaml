# The best packing by kube-scheduler's own scores that we found for the GPU traces, to compare with.
apiVersion: pilotage/v1
kind: Policy
profiles:
- plugins:
    score:
      disabled: [{name: NodeResourcesBalancedAllocation}]
  pluginConfig:
  - name: NodeResourcesFit
    args:
      scoringStrategy:
        type: MostAllocated
        resources: [{name: cpu}, {name: memory}, {name: pilotage/gpu-milli}]
