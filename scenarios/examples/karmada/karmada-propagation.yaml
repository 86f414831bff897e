name: karmada-propagation
about: A workload and its ConfigMaps are propagated to a member and removed again. `hubspoke search` can start from it.
stack: karmada

clusters:
  hub: {preset: control-plane}
  host: {}
  member: {apiOnly: true}

variants:
  default: {stacks: [karmada]}

steps:
  - install: {cluster: hub, component: karmada}
  - import: {hub: hub, cluster: member}
  - checkpoint: joined
  - apply: {cluster: hub, file: manifests/two-dependencies.yaml}
  - eventually: {within: 2m, cluster: member, object: configmap/second, namespace: default}
  - eventually: {cluster: member, object: &web {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: default, name: web}}}
  - delete: {cluster: hub, object: *web}
  - eventually: {cluster: member, absent: *web}
  - eventually: {cluster: member, absent: configmap/second, namespace: default}
  - detach: {hub: hub, cluster: member}
