# The chart with its default values: make manifests
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: pilotage
value: 1000000000
description: For Pilotage, which other pods need in order to start.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pilotage
  namespace: "pilotage"
  labels:
    app.kubernetes.io/name: pilotage
    app.kubernetes.io/instance: "pilotage"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: pilotage
      app.kubernetes.io/instance: "pilotage"
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pilotage
  namespace: "pilotage"
  labels:
    app.kubernetes.io/name: pilotage
    app.kubernetes.io/instance: "pilotage"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pilotage
rules:
- apiGroups: [""]
  resources: [pods]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [pods/binding, events]
  verbs: [create]
- apiGroups: [""]
  resources: [pods/status]
  verbs: [patch]
- apiGroups: ["policy"]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: ["scheduling.k8s.io"]
  resources: [priorityclasses]
  verbs: [list, watch]
- apiGroups: ["scheduling.x-k8s.io"]
  resources: [podgroups]
  verbs: [list, watch]
- apiGroups: ["scheduling.volcano.sh"]
  resources: [podgroups]
  verbs: [list, watch]
- apiGroups: ["resource.k8s.io"]
  resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [persistentvolumes]
  verbs: [list, watch]
- apiGroups: ["storage.k8s.io"]
  resources: [storageclasses]
  verbs: [list, watch]
- apiGroups: ["storage.k8s.io"]
  resources: [csinodes, volumeattachments]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [replicationcontrollers]
  verbs: [list, watch]
- apiGroups: ["apps"]
  resources: [replicasets, statefulsets]
  verbs: [list, watch]
- apiGroups: ["storage.k8s.io"]
  resources: [csidrivers, csistoragecapacities]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pilotage
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "pilotage"}
subjects:
- kind: ServiceAccount
  name: pilotage
  namespace: "pilotage"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pilotage-kube-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:kube-scheduler"}
subjects:
- kind: ServiceAccount
  name: pilotage
  namespace: "pilotage"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pilotage-volume-scheduler
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:volume-scheduler"}
subjects:
- kind: ServiceAccount
  name: pilotage
  namespace: "pilotage"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pilotage
  namespace: "pilotage"
  labels:
    app.kubernetes.io/name: pilotage
    app.kubernetes.io/instance: "pilotage"
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [pilotage]
  verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pilotage
  namespace: "pilotage"
  labels:
    app.kubernetes.io/name: pilotage
    app.kubernetes.io/instance: "pilotage"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pilotage}
subjects:
- kind: ServiceAccount
  name: pilotage
  namespace: "pilotage"
---
# kube-scheduler reads the cluster's authority there, to authenticate those who call its own port.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pilotage-authentication-reader
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: extension-apiserver-authentication-reader
subjects:
- kind: ServiceAccount
  name: pilotage
  namespace: "pilotage"
---
apiVersion: v1
kind: Service
metadata:
  name: pilotage
  namespace: "pilotage"
  labels:
    app.kubernetes.io/name: pilotage
    app.kubernetes.io/instance: "pilotage"
spec:
  clusterIP: None
  # A replica that is not ready is the one whose metrics matter.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: pilotage
    app.kubernetes.io/instance: "pilotage"
  ports:
  - {name: metrics, port: 8889}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pilotage
  namespace: "pilotage"
  labels:
    app.kubernetes.io/name: pilotage
    app.kubernetes.io/instance: "pilotage"
spec:
  replicas: 2
  # A replica with a bad policy never becomes ready, so it never replaces a good one.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: pilotage
      app.kubernetes.io/instance: "pilotage"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pilotage
        app.kubernetes.io/instance: "pilotage"
      annotations:
        kubectl.kubernetes.io/default-container: pilotage
    spec:
      # Pilotage's own pods must never wait for Pilotage.
      schedulerName: default-scheduler
      serviceAccountName: pilotage
      priorityClassName: pilotage
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: pilotage
                  app.kubernetes.io/instance: "pilotage"
      initContainers:
      # Pilotage writes kube-scheduler's configuration, so the two cannot drift apart.
      - name: configure
        image: "pilotage:0.2.0"
        imagePullPolicy: IfNotPresent
        command:
        - sh
        - -c
        - pilotage scheduler-config --config /etc/pilotage/policy.yaml --url http://127.0.0.1:8888 > /etc/scheduler/config.yaml
        resources:
          limits:
            memory: 2Gi
          requests:
            cpu: 500m
            memory: 512Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: policy, mountPath: /etc/pilotage, readOnly: true}
        - {name: scheduler, mountPath: /etc/scheduler}
      # As a sidecar it is ready before kube-scheduler starts, and stops after it.
      - name: pilotage
        restartPolicy: Always
        image: "pilotage:0.2.0"
        imagePullPolicy: IfNotPresent
        args:
        - serve
        - --config=/etc/pilotage/policy.yaml
        - --port=8888
        - --probe-host=$(POD_IP)
        - --probe-port=8889
        env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        ports:
        - {name: metrics, containerPort: 8889}
        startupProbe:
          httpGet: {path: /readyz, port: 8889}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 300
        readinessProbe:
          httpGet: {path: /readyz, port: 8889}
          timeoutSeconds: 5
        livenessProbe:
          httpGet: {path: /healthz, port: 8889}
          timeoutSeconds: 10
          failureThreshold: 6
        resources:
          limits:
            memory: 2Gi
          requests:
            cpu: 500m
            memory: 512Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: policy, mountPath: /etc/pilotage, readOnly: true}
        - {name: tmp, mountPath: /tmp}
      containers:
      - name: kube-scheduler
        image: "registry.k8s.io/kube-scheduler:v1.34.3"
        command:
        - kube-scheduler
        - --config=/etc/scheduler/config.yaml
        readinessProbe:
          httpGet: {path: /healthz, port: 10259, scheme: HTTPS}
        livenessProbe:
          # Pilotage's port: a scheduler whose Pilotage cannot answer should give up the Lease.
          httpGet: {path: /readyz, port: 8889}
          timeoutSeconds: 10
          failureThreshold: 3
        resources:
          limits:
            memory: 2Gi
          requests:
            cpu: 200m
            memory: 256Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: scheduler, mountPath: /etc/scheduler, readOnly: true}
      volumes:
      - name: policy
        projected:
          sources:
          - configMap: {name: pilotage}
      - {name: scheduler, emptyDir: {}}
      - {name: tmp, emptyDir: {sizeLimit: 256Mi}}
---
# On a busy API server, the Lease must not wait behind this account's own binds and lists.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: pilotage-leader-election
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 210
  distinguisherMethod: {type: ByUser}
  rules:
  - subjects:
    - kind: ServiceAccount
      serviceAccount:
        name: pilotage
        namespace: "pilotage"
    resourceRules:
    - apiGroups: [coordination.k8s.io]
      resources: [leases]
      verbs: [get, create, update]
      namespaces: ["pilotage"]
