name: recreated-addon
about: The manager installs an addon again on a cluster that is being detached, if it sees the addon's deletion before the new placement.
# The search found this. The manager creates an addon for each cluster in its cached PlacementDecisions, and does not check whether
# that cluster is being deleted: pkg/addon/controllers/addonmanagement/addon_install_reconciler.go in v1.3.1.

params: {late: true}

clusters:
  hub: {}
  spoke: {}

variants:
  found: {expect: reproduced, stacks: [upstream]}
  no-fault: {expect: healthy, stacks: [upstream], params: {late: false}}

steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke}
  - install: {cluster: hub, component: addon, with: {name: policy}}
  - eventually: {within: 3m, cluster: hub, object: configmap/policy-report, namespace: spoke}
  - settle: {clusters: [hub, spoke]}
  - checkpoint: installed

  - watch:
      as: addons
      cluster: hub
      object: {apiVersion: addon.open-cluster-management.io/v1beta1, kind: ManagedClusterAddOn, metadata: {namespace: spoke, name: policy}}
  - when: params.late
    inject: {as: late, cluster: hub, client: addon-manager, resource: placementdecisions, nth: 1, effect: hold-watch, for: 10s}
  - detach: {hub: hub, cluster: spoke}
  - judge:
      symptom: [{seen: addons, count: {min: 2}}]
      healthy: [{seen: addons, count: 1}]
