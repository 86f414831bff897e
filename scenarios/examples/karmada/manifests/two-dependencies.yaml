apiVersion: v1
kind: ConfigMap
metadata: {namespace: default, name: first}
data: {value: old}
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: default, name: second}
data: {value: old}
---
apiVersion: apps/v1
kind: Deployment
metadata: {namespace: default, name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      # The member is API-only, so no image is needed.
      containers: [{name: web, image: never-started, envFrom: [{configMapRef: {name: first}}, {configMapRef: {name: second}}]}]
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {namespace: default, name: web}
spec:
  propagateDeps: true
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: web}]
  placement: {clusterAffinity: {clusterNames: [member]}}
