apiVersion: v1
kind: Namespace
metadata:
  name: pilotage
  labels:
    pod-security.kubernetes.io/enforce: restricted
