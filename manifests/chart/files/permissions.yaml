# What Pilotage and each of its plugins need. A test holds this to what they declare.
core:
- {resources: [pods], verbs: [get, list, watch]}
- {resources: [nodes], verbs: &read [list, watch]}
- {resources: [pods/binding, events], verbs: [create]}
- {resources: [pods/status], verbs: [patch]}
- {group: policy, resources: [poddisruptionbudgets], verbs: *read}
- {group: scheduling.k8s.io, resources: [priorityclasses], verbs: *read}

# These send their profile's pods through the queue, which may then have gates to remove.
queueing: [Backfill, Defragmenter, FairShare]

default:
  Coscheduling:
  - {group: scheduling.x-k8s.io, resources: [podgroups], verbs: *read}
  - {group: scheduling.volcano.sh, resources: [podgroups], verbs: *read}
  DynamicResources:
  - group: resource.k8s.io
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: *read
  InterPodAffinity:
  - {resources: [namespaces], verbs: *read}
  NodeVolumeLimits:
  - &claims {resources: [persistentvolumeclaims], verbs: *read}
  - &volumes {resources: [persistentvolumes], verbs: *read}
  - &classes {group: storage.k8s.io, resources: [storageclasses], verbs: *read}
  - {group: storage.k8s.io, resources: [csinodes, volumeattachments], verbs: *read}
  PodTopologySpread:
  - {resources: [services], verbs: *read}
  - &controllers {resources: [replicationcontrollers], verbs: *read}
  - &sets {group: apps, resources: [replicasets, statefulsets], verbs: *read}
  VolumeBinding:
  - *claims
  - *volumes
  - *classes
  - {group: storage.k8s.io, resources: [csidrivers, csistoragecapacities], verbs: *read}
  VolumeRestrictions: [*claims]
  VolumeZone: [*claims, *volumes, *classes]

optIn:
  Backfill:
  - &jobs {group: batch, resources: [jobs], verbs: *read}
  Defragmenter:
  - &evicting {resources: [pods/eviction, events], verbs: [create]}
  - *controllers
  - *sets
  - *jobs
  Evictor: [*evicting]
  FairShare:
  - *evicting
  - *jobs
  - {group: scheduling.x-k8s.io, resources: [elasticquotas], verbs: *read}
  - {group: scheduling.volcano.sh, resources: [queues], verbs: *read}
  - {group: scheduling.run.ai, resources: [queues], verbs: *read}
  GPUShare:
  - {resources: [nodes], verbs: [get, patch]}
  LoadAware:
  - &usage {group: metrics.k8s.io, resources: [nodes, pods], verbs: [list]}
  ReplicaShare:
  - *controllers
  - *sets
  - {group: apps, resources: [deployments], verbs: *read}
  - *jobs
  TargetLoadPacking: [*usage]

# What a plugin needs besides, where one of its arguments is true.
byArgument:
  Coscheduling:
    inferGangs:
    - *jobs
    - group: kubeflow.org
      resources: [pytorchjobs, tfjobs, xgboostjobs, paddlejobs, jaxjobs, mxjobs, mpijobs]
      verbs: *read
    - {group: jobset.x-k8s.io, resources: [jobsets], verbs: *read}
    - {group: leaderworkerset.x-k8s.io, resources: [leaderworkersets], verbs: *read}
    - {group: ray.io, resources: [rayclusters], verbs: *read}
    - {group: scheduling.run.ai, resources: [podgroups], verbs: *read}
    - {group: scheduling.sigs.k8s.io, resources: [podgroups], verbs: *read}
    enqueueVolcanoGroups:
    - {group: scheduling.volcano.sh, resources: [podgroups, podgroups/status], verbs: [patch]}
