# Packs GPUs and shares them, with HAMi's device plugin. See docs/gpus.md.
apiVersion: pilotage/v1
kind: Policy
# kube-scheduler's own scores spread pods. When Pilotage decides, they have no say.
mode: decide
percentageOfNodesToScore: 100
profiles:
- plugins:
    multiPoint:
      enabled:
      # Its choice leads by 500 points, more than the scores that spread by default add up to.
      # Nodes without GPUs tie, so pods are spread over those as usual.
      - {name: GPUPacking, weight: 10}
      # What a pod or a node explicitly prefers still comes first.
      - {name: TaintToleration, weight: 30}
      - {name: NodeAffinity, weight: 20}
      - {name: InterPodAffinity, weight: 20}
      - {name: GPUShare}
      # kube-scheduler does not count GPUs now, so it would never preempt for one.
      - {name: Evictor}
