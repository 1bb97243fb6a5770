# pilotage simulate --demo -f examples/simulate/checkout.yaml --fill
apiVersion: apps/v1
kind: Deployment
metadata: {name: checkout, namespace: shop}
spec:
  replicas: 2
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
      - name: checkout
        image: checkout
        resources:
          requests: {cpu: 500m, memory: 1Gi}
