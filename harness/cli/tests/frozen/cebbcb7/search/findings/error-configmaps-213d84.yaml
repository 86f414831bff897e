# With the fault, main: ConfigMap default/note-copy differs.
# hubspoke run search/findings/error-configmaps-213d84.yaml --node-image hubspoke/node:v1.34.3-64f5467bc623 --offline
name: error-configmaps-213d84
about: "In copier, a 500 for create #1 of configmaps default/note-copy on main, by system:serviceaccount:default:copier, from step 6."
params:
  marksFirst: false
  injected: false
images:
  copier:
    binary: hubspoke-controllers
    path: /hubspoke-controllers
clusters:
  main: {}
beside: ../../copier.yaml
variants:
  faulty:
    params:
      marksFirst: true
      injected: true
    expect: reproduced
  control:
    params:
      marksFirst: true
    expect: healthy
steps:
- apply:
    cluster: main
    manifest:
      apiVersion: v1
      kind: ServiceAccount
      metadata:
        name: copier
- apply:
    cluster: main
    manifest:
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata:
        name: copier
      roleRef:
        apiGroup: rbac.authorization.k8s.io
        kind: ClusterRole
        name: edit
      subjects:
      - kind: ServiceAccount
        namespace: default
        name: copier
- apply:
    cluster: main
    manifest:
      spec:
        selector:
          matchLabels:
            app: copier
        template:
          metadata:
            labels:
              app: copier
          spec:
            serviceAccountName: copier
            containers:
            - name: copier
              image: ${images.copier}
              args:
              - copier
              - --marks-first=${marksFirst}
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        namespace: default
        name: copier
- eventually:
    cluster: main
    object:
      status:
        availableReplicas: 1
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        namespace: default
        name: copier
- settle:
    clusters:
    - main
- checkpoint: installed
- inject:
    as: search
    cluster: main
    client: ^system:serviceaccount:default:copier$
    verb: create
    resource: configmaps
    namespace: default
    name: note-copy
    nth: 1
    effect:
      status: 500
  when: params.injected
- apply:
    cluster: main
    manifest:
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: note
        labels:
          copier.example/copy: "true"
      data:
        text: hello
- eventually:
    cluster: main
    object:
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: note
        annotations:
          copier.example/copied: "yes"
- judge:
    within: 20s
    after: 15s
    symptom:
    - any:
      - cluster: main
        absent:
          apiVersion: v1
          kind: ConfigMap
          metadata:
            namespace: default
            name: note-copy
    healthy:
    - cluster: main
      object:
        apiVersion: v1
        kind: ConfigMap
        metadata:
          namespace: default
          name: note-copy
