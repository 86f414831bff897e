name: missed-deletion
about: The hub's registration controller panics if a RoleBinding of a cluster is deleted while its watch has expired.
# The search found this. The informer then reports the deletion with a DeletedFinalStateUnknown, and the event filter reads its labels
# as if it were an object: FileterByLabel in pkg/common/queue/queuekey.go in v1.3.1.

params: {expires: true}

clusters:
  hub: {}

variants:
  found: {expect: reproduced, stacks: [upstream]}
  no-fault: {expect: healthy, stacks: [upstream], params: {expires: false}}

steps:
  - install: {cluster: hub, component: hub}
  - apply:
      cluster: hub
      manifest:
        <<: &cluster {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: one}}
        spec: {hubAcceptsClient: true, leaseDurationSeconds: 86400}
  - eventually: {cluster: hub, object: *cluster, condition: HubAcceptedManagedCluster}
  - settle: {clusters: [hub]}
  - checkpoint: accepted

  - when: params.expires
    inject: {as: expired, cluster: hub, client: registration-controller, resource: rolebindings, nth: 1, effect: hold-watch, for: 5s, expire: true}
  - name: detach
    delete: {cluster: hub, object: *cluster}
  - judge:
      within: 30s
      after: 15s
      symptom:
        - cluster: hub
          log: &panic {namespace: open-cluster-management-hub, selector: app=clustermanager-registration-controller, matches: Observed a panic, since: detach}
          count: {min: 1}
      healthy:
        - {cluster: hub, log: *panic, count: 0}
        - {cluster: hub, absent: *cluster}
