# The tightest packing that kube-scheduler's own scores give on the GPU traces, to compare with.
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
        resources: [{name: cpu, weight: 1}, {name: memory, weight: 1}, {name: nvidia.com/gpu, weight: 3}]
