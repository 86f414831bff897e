name: unserved-kind
about: A PropagationPolicy that selects a kind which the control plane does not serve cannot be deleted.
source: https://github.com/karmada-io/karmada/issues/7029
stack: karmada

params: {version: ""}

clusters:
  hub: {preset: control-plane}
  host: {}
  member: {}

variants:
  reported: {expect: reproduced, stacks: [karmada], params: {version: v1.15.3}}
  fixed: {expect: healthy, stacks: [karmada]}

steps:
  - install: {cluster: hub, component: karmada, with: {version: "${version}"}}
  - import: {hub: hub, cluster: member, with: {mode: pull, version: "${version}"}}
  - apply: {cluster: hub, file: manifests/unserved-kind.yaml}
  - name: the policy works for the kind that is served
    eventually: {within: 2m, cluster: member, object: configmap/settings, namespace: default}
  - delete:
      cluster: hub
      object: &policy {apiVersion: policy.karmada.io/v1alpha1, kind: PropagationPolicy, metadata: {namespace: default, name: settings}}
      wait: false
  - judge:
      within: 30s
      symptom: [{cluster: hub, object: *policy, where: has(object.metadata.deletionTimestamp)}]
      healthy: [{cluster: hub, absent: *policy}]
