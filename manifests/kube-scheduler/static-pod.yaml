# For /etc/kubernetes/manifests on each control-plane node. The kubelet starts a static pod with no
# scheduler, so Pilotage never waits for itself.
apiVersion: v1
kind: Pod
metadata:
  name: pilotage
  namespace: kube-system
spec:
  # The loopback that it shares with kube-scheduler.
  hostNetwork: true
  priorityClassName: system-node-critical
  securityContext:
    # Only root may read scheduler.conf.
    runAsUser: 0
    seccompProfile: {type: RuntimeDefault}
  containers:
  - name: pilotage
    image: pilotage:0.2.0 # Where you pushed the image.
    args:
    - serve
    - --config=/etc/pilotage/policy.yaml
    - --kubeconfig=/etc/kubernetes/scheduler.conf
    livenessProbe:
      httpGet: {host: 127.0.0.1, path: /healthz, port: 8888}
      timeoutSeconds: 10
      failureThreshold: 6
    resources:
      requests: {cpu: 500m, memory: 512Mi}
      limits: {memory: 2Gi}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
    - {name: policy, mountPath: /etc/pilotage, readOnly: true}
    - {name: kubeconfig, mountPath: /etc/kubernetes/scheduler.conf, readOnly: true}
    - {name: tmp, mountPath: /tmp}
  volumes:
  - {name: policy, hostPath: {path: /etc/pilotage, type: Directory}}
  - {name: kubeconfig, hostPath: {path: /etc/kubernetes/scheduler.conf, type: File}}
  - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
