# A limit on licensed pods that is set in the ConfigMap licences/seats.
apiVersion: pilotage/v1
kind: Policy
load: [../plugins/seat_limit.py]
profiles:
- schedulerName: pilotage
  plugins:
    multiPoint:
      enabled:
      - name: SeatLimit
  pluginConfig:
  - name: SeatLimit
    args: {namespace: licences, configMap: seats}
