groups:
- name: pilotage
  rules:
  - alert: PilotageDown
    expr: absent(pilotage_ready == 1)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No Pilotage is ready, so its pods stay pending.
      description: /readyz and the log say why.
  - alert: PilotageCacheStale
    expr: pilotage_cache_staleness_seconds > 60
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.instance }} has not heard from the API server for over a minute."
      description: Past --max-staleness it refuses to answer. Look for "watch failed" in the log.
  - alert: PilotageWatchFailing
    expr: sum by (job, kind) (rate(pilotage_watch_failures_total[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Pilotage keeps failing to watch {{ $labels.kind }} objects."
      description: For a custom resource it goes on with old ones. Look for "watch failed" in the log.
  - alert: PilotageErrors
    expr: |
      sum by (job, verb) (rate(pilotage_decisions_total{outcome="error"}[5m]))
        / sum by (job, verb) (rate(pilotage_decisions_total[5m])) > 0.1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "Over 10% of {{ $labels.verb }} calls fail."
      description: Each failure is in the log, and in the pod's events.
  - alert: PilotageSlow
    expr: |
      histogram_quantile(0.99,
        sum by (job, le) (rate(pilotage_decision_seconds_bucket{verb="filter"}[5m]))) > 0.25
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: /filter is slow, and kube-scheduler places one pod at a time.
      description: pilotage_plugin_seconds_total shows which plugin takes the time.
  - alert: PilotagePluginFailing
    expr: sum by (job, plugin) (rate(pilotage_plugin_failures_total[5m])) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The plugin {{ $labels.plugin }} keeps failing."
      description: The log has the cause.
  - alert: PilotageUnreadableObjects
    expr: max by (job, kind) (pilotage_unreadable_objects) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Pilotage cannot read some {{ $labels.kind }} objects."
      description: Look for "unreadable object" in the log.
  - alert: PilotageQueueNotMoving
    expr: |
      max by (job) (pilotage_queue_units{state="waiting"}) > 0
        and sum by (job) (rate(pilotage_queue_wait_seconds_count[5m])) == 0
    for: 2h
    labels: {severity: warning}
    annotations:
      summary: Pods wait in Pilotage's queue, and none has started for two hours.
      description: pilotage queues says what they wait for. Look for "ungate failed" in the log.
