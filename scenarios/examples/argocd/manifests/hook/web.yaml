apiVersion: v1
kind: ConfigMap
metadata: {name: web}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: farewell
  annotations: {argocd.argoproj.io/hook: PostDelete}
