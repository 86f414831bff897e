name: short-certificate
about: A short-lived client certificate expires before the agent replaces it, so the hub rejects the agent and loses the cluster.
source: https://github.com/open-cluster-management-io/ocm/pull/149

# The agent checks its certificate only every 5 min. The fix stops it from asking for less than an hour,
# but the hub's signer can still grant less. Below about 105 s, the agent would renew at once, in a loop.
params: {lifetime: 2m}

clusters:
  hub: {flags: {controllerManager: {cluster-signing-duration: "${lifetime}"}}}
  spoke: {}

variants:
  reported: {expect: reproduced, stacks: [upstream]}
  one-hour: {expect: healthy, stacks: [upstream], params: {lifetime: 1h}}

steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke, with: {leaseDurationSeconds: 2}}
  # The hub sets ClockSynced at the first renewal. Until then, the cluster may be Unknown only because it is new.
  - name: the agent renews its lease
    eventually:
      <<: &available
        cluster: hub
        object:
          <<: &cluster {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: spoke}}
          status:
            conditions: [{type: ManagedClusterConditionAvailable, status: "True"}, {type: ManagedClusterConditionClockSynced, status: "True"}]
  # The loss needs a watch, because the liveness probe soon restarts the agent, which then bootstraps again.
  - watch:
      as: lost
      cluster: hub
      object: {<<: *cluster, status: {conditions: [{type: ManagedClusterConditionAvailable, status: Unknown}]}}
  - judge:
      # Both variants are healthy for the first 2 min.
      after: 130s
      within: 150s
      symptom:
        - &rejected
          cluster: spoke
          log: {namespace: open-cluster-management-agent, selector: app=klusterlet-agent, matches: Unauthorized}
        - {seen: lost}
      healthy:
        - {<<: *rejected, count: 0}
        - *available
