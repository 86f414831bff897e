name: placement-switch
about: When a ManifestWorkReplicaSet is switched to another Placement, the works for the first Placement are not deleted.
source: https://github.com/open-cluster-management-io/ocm/issues/1203

params: {version: v1.0.0}

clusters:
  hub: {}

variants:
  reported: {expect: reproduced, stacks: [upstream]}
  fixed: {expect: healthy, stacks: [upstream], params: {version: v1.1.0}}

steps:
  - install:
      cluster: hub
      component: hub
      with:
        version: "${version}"
        values: {clusterManager: {workConfiguration: {featureGates: [{feature: ManifestWorkReplicaSet, mode: Enable}]}}}
  - apply:
      cluster: hub
      manifest:
        apiVersion: cluster.open-cluster-management.io/v1beta2
        kind: ManagedClusterSetBinding
        metadata: {namespace: default, name: global}
        spec: {clusterSet: global}
  # The bug is entirely on the hub, so the two clusters need no agent.
  - repeat:
      times: 2
      as: i
      steps:
        - apply:
            cluster: hub
            manifest:
              apiVersion: cluster.open-cluster-management.io/v1
              kind: ManagedCluster
              metadata: {name: "cluster-${i}", labels: &group {group: "group-${i}"}}
              spec: {hubAcceptsClient: true}
        - apply:
            cluster: hub
            manifest:
              <<: &placement {apiVersion: cluster.open-cluster-management.io/v1beta1, kind: Placement, metadata: {namespace: default, name: "placement-${i}"}}
              spec:
                predicates: [requiredClusterSelector: {labelSelector: {matchLabels: *group}}]
                tolerations: [{key: cluster.open-cluster-management.io/unreachable, operator: Exists}]
        - eventually: {cluster: hub, object: {<<: *placement, status: {numberOfSelectedClusters: 1}}}
  - apply:
      cluster: hub
      manifest:
        <<: &set {apiVersion: work.open-cluster-management.io/v1alpha1, kind: ManifestWorkReplicaSet, metadata: {namespace: default, name: settings}}
        spec:
          placementRefs: [name: placement-0]
          manifestWorkTemplate: {workload: {manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: settings}}]}}
  - eventually: {cluster: hub, object: &old {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, metadata: {namespace: cluster-0}}}
  - name: point it at the other placement
    patch: {cluster: hub, object: {<<: *set, spec: {placementRefs: [name: placement-1]}}}
  - judge:
      within: 30s
      symptom:
        - &has-moved {cluster: hub, object: {<<: *old, metadata: {namespace: cluster-1}}}
        - {cluster: hub, object: *old}
      healthy:
        - *has-moved
        - {cluster: hub, absent: *old}
