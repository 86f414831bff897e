name: lost-condition
about: A ResourceBinding loses its condition FullyApplied if the scheduler patches its status from a cache that does not have that condition yet.
stack: karmada
# A sweep of the search showed this. The scheduler sends its whole list of conditions as a merge patch without a resource version:
# patchBindingStatus in pkg/scheduler/scheduler.go, in v1.15.4.

params: {late: true}

clusters:
  hub: {preset: control-plane}
  host: {}
  member: {apiOnly: true}

variants:
  found: {expect: reproduced, stacks: [karmada]}
  no-fault: {expect: healthy, stacks: [karmada], params: {late: false}}

steps:
  - install: {cluster: hub, component: karmada}
  - import: {hub: hub, cluster: member}
  - apply:
      cluster: hub
      manifest:
        apiVersion: policy.karmada.io/v1alpha1
        kind: PropagationPolicy
        metadata: {namespace: default, name: web}
        spec: {resourceSelectors: [{apiVersion: v1, kind: ConfigMap, name: web}], placement: {clusterAffinity: {clusterNames: [member]}}}
  - checkpoint: joined

  - when: params.late
    inject: {as: late, cluster: hub, client: karmada-scheduler, resource: resourcebindings/status, nth: 1, effect: {delay: 5s}}
  - when: params.late
    inject: {as: stale, cluster: hub, client: karmada-scheduler, resource: resourcebindings, nth: 2, effect: hold-watch, for: 8s, expire: true}
  - apply: {cluster: hub, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: web}}}
  - judge:
      within: 60s
      symptom:
        - &applied {cluster: member, object: configmap/web, namespace: default}
        - &scheduled {cluster: hub, object: resourcebinding/web-configmap, namespace: default, condition: Scheduled}
        - not: &complete {<<: *scheduled, condition: FullyApplied}
      healthy: [*applied, *scheduled, *complete]
