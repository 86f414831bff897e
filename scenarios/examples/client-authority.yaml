name: client-authority
about: When the hub keeps its serving CA but gets a new client CA, the agent gets 401 and does not bootstrap again.

clusters:
  hub: {}
  spoke: {}

variants:
  suspected: {expect: reproduced}

steps:
  - install: {cluster: hub, component: hub}
  - import: &import {hub: hub, cluster: spoke, with: {leaseDurationSeconds: 2}}
  - name: replace the client authority
    rotate: {cluster: hub, ca: client}
  - name: the lease stops
    eventually:
      within: 2m
      <<: &lost
        cluster: hub
        object:
          <<: &cluster {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster}
          status: {conditions: [{type: ManagedClusterConditionAvailable, status: Unknown}]}
  - import: {<<: *import, tryFor: 10s}
  - judge:
      within: 45s
      symptom:
        - *lost
        - cluster: spoke
          log: {namespace: open-cluster-management-agent, selector: app=klusterlet-agent, matches: Unauthorized, since: replace the client authority}
        - {cluster: hub, object: {apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest}, count: 1}
      healthy:
        - {cluster: hub, object: {<<: *cluster, status: {conditions: [{type: ManagedClusterConditionAvailable, status: "True"}]}}}
