name: serving-certificate
about: After the hub's serving certificate is replaced, the lease stops until the bootstrap secret is updated.
source: https://github.com/open-cluster-management-io/clusteradm/issues/59

params: {updateBootstrap: false, within: 60s}

clusters:
  hub: {}
  spoke: {}

variants:
  reported: {expect: reproduced}
  bootstrap-updated: {expect: healthy, params: {updateBootstrap: true}}

steps:
  - install: {cluster: hub, component: hub}
  - import: &import {hub: hub, cluster: spoke, with: {leaseDurationSeconds: 2}}
  - name: replace the certificate
    rotate: {cluster: hub, ca: serving}
  - name: the lease stops
    eventually:
      within: 2m
      <<: &lost
        cluster: hub
        object:
          <<: &cluster {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster}
          status: {conditions: [{type: ManagedClusterConditionAvailable, status: Unknown}]}
  - {when: params.updateBootstrap, import: *import}
  - judge:
      within: "${within}"
      symptom:
        - *lost
        - cluster: spoke
          log: {namespace: open-cluster-management-agent, selector: app=klusterlet-agent, matches: UnknownIssuer|unknown authority, since: replace the certificate}
      healthy:
        - {cluster: hub, object: {<<: *cluster, status: {conditions: [{type: ManagedClusterConditionAvailable, status: "True"}]}}}
