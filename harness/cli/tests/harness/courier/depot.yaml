apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{name}}
spec:
  replicas: 3
  selector: {matchLabels: {app: depot}}
  template:
    metadata: {labels: {app: depot}}
    spec:
      containers:
        - name: depot
          image: example.com/courier:latest
          volumeMounts: [{name: spokes, mountPath: /spokes}]
      volumes: [{name: spokes, secret: {secretName: spokes, optional: true}}]
