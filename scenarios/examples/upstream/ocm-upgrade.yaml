name: ocm-upgrade
about: OCM is upgraded to the next release while a spoke is joined, and no applied object is deleted.

params: {from: v1.0.0, to: v1.1.0}

clusters:
  hub: {}
  spoke: {}

variants:
  default: {stacks: [upstream]}

steps:
  - install: {cluster: hub, component: hub, with: {version: "${from}"}}
  - import: {hub: hub, cluster: spoke, with: {version: "${from}"}}
  - apply:
      cluster: hub
      manifest:
        <<: &work {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, metadata: {namespace: spoke, name: shop}}
        spec:
          workload:
            manifests:
              - &namespace {apiVersion: v1, kind: Namespace, metadata: {name: shop}}
              - &secret {apiVersion: v1, kind: Secret, metadata: {namespace: shop, name: keys}}
              - &settings {apiVersion: v1, kind: ConfigMap, metadata: {namespace: shop, name: settings}}
  - eventually: {cluster: hub, object: {<<: *work, status: {conditions: [{type: Available, status: "True"}]}}}
  - watch:
      as: deleted
      any: [{cluster: spoke, absent: *namespace}, {cluster: spoke, absent: *secret}, {cluster: spoke, absent: *settings}]

  - name: upgrade the hub
    install: {cluster: hub, component: hub, with: {version: "${to}"}}
  - name: upgrade the klusterlet
    import: {hub: hub, cluster: spoke, with: {version: "${to}"}}

  # Change the work, to be sure that the new agent has reconciled it before the deletions are counted.
  - patch: {cluster: hub, object: {<<: *work, spec: {workload: {manifests: [*namespace, *secret, &changed {<<: *settings, data: {ocm: "${to}"}}]}}}}
  - name: the new agent applies a change
    eventually:
      within: 5m
      all:
        - {cluster: spoke, object: *changed}
        - cluster: spoke
          every: {apiVersion: v1, kind: Pod, metadata: {namespace: open-cluster-management-agent}, spec: {containers: [image: "${images.registration-operator:${to}}"]}}
  - name: nothing was deleted
    holds: {for: 30s, seen: deleted, count: 0}
