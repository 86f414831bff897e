# The klusterlet operator alone. v0.10.0 has no Helm chart, so both releases are installed from this file.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: klusterlets.operator.open-cluster-management.io}
spec:
  group: operator.open-cluster-management.io
  scope: Cluster
  names: {kind: Klusterlet, plural: klusterlets}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: klusterlet, namespace: default}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: klusterlet}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: klusterlet, namespace: default}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: klusterlet, namespace: default}
spec:
  selector: {matchLabels: {app: klusterlet}}
  template:
    metadata: {labels: {app: klusterlet}}
    spec:
      serviceAccountName: klusterlet
      containers:
        - name: klusterlet
          image: "${images.${operator}}"
          command: [/registration-operator, klusterlet, --disable-leader-election]
