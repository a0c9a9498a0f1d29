# It needs dra.enabled. Each replica gets a claim of its own from the template.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: small-slice
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: hami-core-gpu.project-hami.io
            capacity:
              requests: {memory: 4Gi, cores: 30}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: by-claim
spec:
  replicas: 2
  selector:
    matchLabels: {app: by-claim}
  template:
    metadata:
      labels: {app: by-claim}
    spec:
      resourceClaims:
        - {name: gpu, resourceClaimTemplateName: small-slice}
      containers:
        - name: main
          image: ubuntu:24.04
          command: [sh, -c, "nvidia-smi && sleep infinity"]
          resources:
            claims: [{name: gpu}]
