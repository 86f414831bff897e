name: my-bug
params: {updateBootstrap: false}
clusters: {hub: {}, spoke: {}}
steps:
  - install: {cluster: hub, component: hub}
  - import: &import {hub: hub, cluster: spoke, with: {leaseDurationSeconds: 2}}
  - checkpoint: joined
  - name: replace the certificate
    rotate: {cluster: hub, ca: serving}
  - name: the spoke is lost
    eventually: &lost
      cluster: hub
      object:
        <<: &cluster {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster}
        status: {conditions: [{type: ManagedClusterConditionAvailable, status: Unknown}]}
  - {when: params.updateBootstrap, import: *import}
  - judge:
      within: 60s
      symptom:
        - *lost
        - cluster: spoke
          log:
            namespace: open-cluster-management-agent
            selector: app=klusterlet-agent
            matches: UnknownIssuer|unknown authority
            since: replace the certificate
      healthy:
        - cluster: hub
          object: {<<: *cluster, status: {conditions: [{type: ManagedClusterConditionAvailable, status: "True"}]}}
variants:
  reported: {expect: reproduced}
  bootstrap-updated: {expect: healthy, params: {updateBootstrap: true}}
