name: detach-leftovers
about: Detaching a cluster leaves its addons and works behind on the hub.
source: https://github.com/open-cluster-management-io/addon-framework/issues/86

params: {spokeIsGone: false, within: 60s}

clusters:
  hub: {}
  spoke: {}

variants:
  reported: {expect: healthy}
  spoke-gone: {expect: reproduced, params: {spokeIsGone: true}}

steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke}
  - install: {cluster: hub, component: addon, with: {name: policy}}
  - eventually:
      within: 3m
      cluster: hub
      object:
        <<: &works {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, metadata: {namespace: spoke}}
        status: {conditions: [{type: Applied, status: "True"}]}
  - {when: params.spokeIsGone, stop: spoke}
  - delete: {cluster: hub, wait: false, object: &cluster {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: spoke}}}
  - judge:
      within: "${within}"
      symptom:
        - any:
            - {cluster: hub, object: *works}
            - {cluster: hub, object: &addons {apiVersion: addon.open-cluster-management.io/v1alpha1, kind: ManagedClusterAddOn, metadata: {namespace: spoke}}}
      healthy:
        - {cluster: hub, absent: *cluster}
        - {cluster: hub, absent: *addons}
        - {cluster: hub, absent: *works}
