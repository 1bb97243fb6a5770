# pilotage simulate --demo -f examples/simulate/basket.yaml --fill
apiVersion: apps/v1
kind: Deployment
metadata: {name: basket, namespace: shop}
spec:
  replicas: 2
  selector:
    matchLabels: {app: basket}
  template:
    metadata:
      labels: {app: basket}
    spec:
      containers:
      - name: basket
        image: basket
        resources:
          requests: {cpu: 500m, memory: 1Gi}
