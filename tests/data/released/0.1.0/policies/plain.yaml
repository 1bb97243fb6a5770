apiVersion: pilotage/v1
kind: Policy
mode: decide
clientConnection: {qps: 200, burst: 400}
leaderElection: {leaderElect: true, resourceNamespace: pilotage, resourceName: pilotage}
profiles:
- schedulerName: pilotage
