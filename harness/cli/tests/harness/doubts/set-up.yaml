# What the checks in mistakes.txt and right.txt look at. No pod of `shop` is ever scheduled.
name: set-up
images: {shell: {binary: bash}}
clusters: {main: {}}
steps:
  - apply: {cluster: main, manifest: {apiVersion: v1, kind: Namespace, metadata: {name: store}}}
  - eventually: {cluster: main, object: {apiVersion: v1, kind: ServiceAccount, metadata: {name: default, namespace: store}}}
  - apply:
      cluster: main
      namespace: store
      manifest:
        apiVersion: v1
        kind: List
        items:
          - apiVersion: apps/v1
            kind: Deployment
            metadata: {name: shop, labels: {tier: frontend}, annotations: {example.test/owner: payments}}
            spec:
              selector: {matchLabels: {app: shop}}
              template:
                metadata: {labels: {app: shop}}
                spec: {nodeSelector: {fits: nowhere}, containers: [{name: shop, image: "nginx:1.27"}]}
          - {apiVersion: v1, kind: Service, metadata: {name: shop}, spec: {ports: [{port: 80, targetPort: 8080}]}}
          - {apiVersion: v1, kind: ConfigMap, metadata: {name: sync-state}, data: {phase: Degraded, retries: "12", version: v1}}
          - {apiVersion: v1, kind: ConfigMap, metadata: {name: shard-1, labels: {zone: zone-a}}, data: {active: blue, standby: green}}
          - apiVersion: v1
            kind: Pod
            metadata: {name: talker, labels: {app: talker}}
            spec:
              containers:
                - name: talker
                  image: "${images.shell}"
                  stdin: true
                  args:
                    - -c
                    - |
                      while :; do
                        echo 'Connection Refused by peer'
                        echo 'sync failed (code 7)'
                        echo '2026-01-31T12:00:00Z FATAL out of disk'
                        echo 'leases is forbidden for this user'
                        echo 'finished with 0 errors, will delete later'
                        read -rt 0.1
                      done
          - {apiVersion: v1, kind: Pod, metadata: {name: no-image}, spec: {containers: [{name: a, image: none, imagePullPolicy: Never}]}}
          - apiVersion: apiextensions.k8s.io/v1
            kind: CustomResourceDefinition
            metadata: {name: sites.example.test}
            spec:
              group: example.test
              scope: Cluster
              names: {kind: Site, plural: sites}
              versions:
                - name: v1
                  served: true
                  storage: true
                  schema:
                    openAPIV3Schema:
                      type: object
                      properties:
                        spec: {type: object, properties: {mode: &text {type: string}, image: *text}}
                        status:
                          type: object
                          properties:
                            mode: *text
                            phase: *text
                            conditions:
                              type: array
                              items: {type: object, properties: {type: *text, status: *text, reason: *text, message: *text}}
          - apiVersion: example.test/v1
            kind: Site
            metadata: {name: east}
            spec: {mode: Hosted}
            status:
              phase: Provisioning
              conditions:
                - {type: SiteConditionAvailable, status: "False", reason: LeaseExpired, message: the agent stopped updating its lease}
                - {type: Joined, status: "True", reason: Accepted}
  - eventually: {cluster: main, object: {apiVersion: apps/v1, kind: Deployment, metadata: {name: shop}, status: {conditions: [{type: Available, status: "False"}]}}}
  - eventually: {cluster: main, object: {apiVersion: v1, kind: Event, metadata: {namespace: store}, reason: FailedScheduling}}
  - eventually: {cluster: main, object: {apiVersion: v1, kind: Pod, metadata: {name: no-image}, status: {containerStatuses: [{state: {waiting: {reason: ErrImageNeverPull}}}]}}}
  - eventually: {cluster: main, log: {namespace: store, selector: app=talker, matches: FATAL}}
