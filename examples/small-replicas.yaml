# Six small replicas. The default card policy spreads them, so that each takes a part of another card.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: embed
spec:
  replicas: 6
  selector:
    matchLabels: {app: embed}
  template:
    metadata:
      labels: {app: embed}
      annotations: {hami.io/node-scheduler-policy: spread}
    spec:
      containers:
        - name: embed
          image: ubuntu:24.04
          command: [sleep, infinity]
          resources:
            limits:
              nvidia.com/gpu: 1
              nvidia.com/gpumem: 5000 # MiB
