name: copier
about: A controller copies a ConfigMap. Both variants pass, and `hubspoke search` tells them apart.

params: {marksFirst: false}
images:
  copier: {binary: hubspoke-controllers, path: /hubspoke-controllers}

clusters:
  main: {}

variants:
  broken: {params: {marksFirst: true}}
  mended: {}

steps:
  - apply: {cluster: main, manifest: {apiVersion: v1, kind: ServiceAccount, metadata: {name: copier}}}
  - apply:
      cluster: main
      manifest:
        apiVersion: rbac.authorization.k8s.io/v1
        kind: ClusterRoleBinding
        metadata: {name: copier}
        roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
        subjects: [{kind: ServiceAccount, namespace: default, name: copier}]
  - apply:
      cluster: main
      manifest:
        <<: &copier {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: default, name: copier}}
        spec:
          selector: {matchLabels: {app: copier}}
          template:
            metadata: {labels: {app: copier}}
            spec:
              serviceAccountName: copier
              containers: [{name: copier, image: "${images.copier}", args: [copier, "--marks-first=${marksFirst}"]}]
  - eventually: {cluster: main, object: {<<: *copier, status: {availableReplicas: 1}}}
  - checkpoint: installed

  - apply:
      cluster: main
      manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: note, labels: {copier.example/copy: "true"}}, data: {text: hello}}
  # No check looks at the copy itself.
  - eventually: {cluster: main, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: note, annotations: {copier.example/copied: "yes"}}}}
