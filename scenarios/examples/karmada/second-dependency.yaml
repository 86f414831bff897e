name: second-dependency
about: A change to a workload's second ConfigMap is not propagated to the member.
source: https://github.com/karmada-io/karmada/issues/6982
stack: karmada

params: {version: v1.15.3}

clusters:
  hub: {preset: control-plane}
  host: {}
  member: {apiOnly: true}

variants:
  reported: {expect: reproduced, stacks: [karmada], params: {version: v1.15.2}}
  fixed: {expect: healthy, stacks: [karmada]}

steps:
  - install: {cluster: hub, component: karmada, with: {version: "${version}"}}
  - import: {hub: hub, cluster: member}
  - apply: {cluster: hub, file: manifests/two-dependencies.yaml}
  - eventually: {within: 2m, cluster: member, object: configmap/second, namespace: default}
  # Karmada applies the policy to the workload once more, up to 30 s later, and that would propagate the change too.
  - settle: {clusters: [hub], for: 35s, atMost: 3m}
  - patch: {cluster: hub, object: &changed {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: second}, data: {value: new}}}
  - judge:
      within: 30s
      symptom: [{cluster: member, object: {<<: *changed, data: {value: old}}}]
      healthy: [{cluster: member, object: *changed}]
