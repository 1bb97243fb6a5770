# Packs GPUs, and moves pods to close the gaps that others leave. See docs/defragmenting.md.
apiVersion: pilotage/v1
kind: Policy
mode: decide
percentageOfNodesToScore: 100
profiles:
- plugins:
    multiPoint:
      enabled:
      - {name: Defragmenter}
      # As in gpu-packing.yaml
      - {name: GPUPacking, weight: 10}
      - {name: TaintToleration, weight: 30}
      - {name: NodeAffinity, weight: 20}
      - {name: InterPodAffinity, weight: 20}
