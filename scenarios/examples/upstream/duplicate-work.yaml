name: duplicate-work
about: A ManifestWorkReplicaSet gets two works for one cluster if the controller reconciles it again before it has seen the first work.
# The search found this. The controller creates a work with `generateName`, and looks for an existing one only in its cache:
# pkg/work/hub/controllers/manifestworkreplicasetcontroller/manifestworkreplicaset_deploy_reconcile.go in v1.3.1.

params: {late: true}

clusters:
  hub: {}

variants:
  found: {expect: reproduced, stacks: [upstream]}
  no-fault: {expect: healthy, stacks: [upstream], params: {late: false}}

steps:
  - install:
      cluster: hub
      component: hub
      with: {values: {clusterManager: {workConfiguration: {featureGates: [{feature: ManifestWorkReplicaSet, mode: Enable}]}}}}
  - apply:
      cluster: hub
      manifest: {apiVersion: cluster.open-cluster-management.io/v1beta2, kind: ManagedClusterSetBinding, metadata: {namespace: default, name: global}, spec: {clusterSet: global}}
  - apply:
      cluster: hub
      manifest: {apiVersion: cluster.open-cluster-management.io/v1beta1, kind: Placement, metadata: {namespace: default, name: all}, spec: {tolerations: [operator: Exists]}}
  - apply:
      cluster: hub
      manifest: {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: one}, spec: {hubAcceptsClient: true, leaseDurationSeconds: 86400}}
  - eventually: {cluster: hub, object: {apiVersion: cluster.open-cluster-management.io/v1beta1, kind: Placement, status: {numberOfSelectedClusters: 1}}}
  - settle: {clusters: [hub]}
  - checkpoint: placed

  - when: params.late
    inject: {as: late, cluster: hub, client: work-controller-sa, resource: manifestworks, nth: 1, effect: hold-watch, for: 1s}
  - apply:
      cluster: hub
      manifest:
        apiVersion: work.open-cluster-management.io/v1alpha1
        kind: ManifestWorkReplicaSet
        metadata: {namespace: default, name: settings}
        spec:
          placementRefs: [name: all]
          manifestWorkTemplate: {workload: {manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: settings}}]}}
  - judge:
      within: 30s
      symptom: [{cluster: hub, object: &work {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, metadata: {namespace: one}}, count: {min: 2}}]
      healthy: [{cluster: hub, object: *work, count: 1}]
