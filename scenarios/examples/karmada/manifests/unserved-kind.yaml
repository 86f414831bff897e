apiVersion: v1
kind: ConfigMap
metadata: {namespace: default, name: settings}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {namespace: default, name: settings}
spec:
  resourceSelectors:
    - {apiVersion: v1, kind: ConfigMap, name: settings}
    - {apiVersion: example.com/v1, kind: Widget, name: missing}
  placement: {clusterAffinity: {clusterNames: [member]}}
