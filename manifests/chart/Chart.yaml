apiVersion: v2
name: pilotage
description: A second scheduler, made of kube-scheduler with Pilotage beside it
type: application
version: 0.2.0
appVersion: 0.2.0
# Pilotage runs as a sidecar container.
kubeVersion: ">=1.29.0-0"
keywords: [scheduler, extender, gpu]
