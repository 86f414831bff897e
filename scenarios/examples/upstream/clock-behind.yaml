name: clock-behind
about: A cluster whose clock is behind the hub's stays Unknown, although its agent is connected and applies works.
source: https://github.com/open-cluster-management-io/ocm/issues/1509

params: {correct: false}

clusters:
  hub: {}
  spoke: {}

variants:
  reported: {expect: reproduced, stacks: [upstream]}
  clock-corrected: {expect: healthy, stacks: [upstream], params: {correct: true}}

steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke, with: {leaseDurationSeconds: 2}}
  # The hub tolerates five lease durations, so 10 min is also too much for the default lease of 60 s.
  - name: the agent's clock falls behind
    clock:
      <<: &agent {cluster: spoke, namespace: open-cluster-management-agent, selector: app=klusterlet-agent}
      by: -10m
  - name: the hub notices
    eventually:
      <<: &unknown
        cluster: hub
        object:
          <<: &cluster {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: spoke}}
          status:
            conditions:
              - {type: ManagedClusterConditionAvailable, status: Unknown}
              - {type: ManagedClusterConditionClockSynced, status: "False", reason: ManagedClusterClockOutOfSync}
  - {when: params.correct, resetClock: *agent}
  # A dead agent would also leave the cluster Unknown, but it would not apply this work.
  - apply:
      cluster: hub
      manifest:
        apiVersion: work.open-cluster-management.io/v1
        kind: ManifestWork
        metadata: {namespace: spoke, name: settings}
        spec: {workload: {manifests: [&settings {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: settings}}]}}
  - judge:
      within: 30s
      symptom:
        - &agent-works {cluster: spoke, object: *settings}
        - *unknown
      healthy:
        - *agent-works
        - cluster: hub
          object:
            <<: *cluster
            status:
              conditions: [{type: ManagedClusterConditionAvailable, status: "True"}, {type: ManagedClusterConditionClockSynced, status: "True"}]
