name: addon-owner
about: An addon gets no owner reference if the manager sees the addon's last change before it sees the ClusterManagementAddOn.
source: https://github.com/open-cluster-management-io/ocm/pull/1152

params: {version: v1.0.1, late: true}

clusters:
  hub: {}

variants:
  reported: {expect: reproduced, stacks: [upstream]}
  fixed: {expect: healthy, stacks: [upstream], params: {version: v1.1.0}}
  no-fault: {expect: healthy, stacks: [upstream], params: {late: false}}

steps:
  - install: {cluster: hub, component: hub, with: {version: "${version}"}}
  - apply: {cluster: hub, manifest: {apiVersion: v1, kind: Namespace, metadata: {name: spoke}}}
  - apply:
      cluster: hub
      manifest:
        <<: &addon {apiVersion: addon.open-cluster-management.io/v1alpha1, kind: ManagedClusterAddOn, metadata: {namespace: spoke, name: policy}}
        spec: {}
  # Without this step, the manager sets the condition itself, and that write makes it reconcile the addon again.
  - name: the addon is configured already, as after a restore
    patch:
      cluster: hub
      subresource: status
      object:
        <<: *addon
        status:
          conditions:
            - {type: Configured, status: "True", reason: ConfigurationsConfigured, message: Configurations configured, lastTransitionTime: "2025-01-01T00:00:00Z"}
  - checkpoint: undefined

  - when: params.late
    inject: {as: late, cluster: hub, client: addon-manager, resource: clustermanagementaddons, nth: 1, effect: hold-watch, for: 5s}
  - name: define the addon
    apply:
      cluster: hub
      manifest: {apiVersion: addon.open-cluster-management.io/v1alpha1, kind: ClusterManagementAddOn, metadata: {name: policy}, spec: {installStrategy: {type: Manual}}}
  - patch: {cluster: hub, object: {<<: *addon, spec: {installNamespace: policy}}}
  - judge:
      within: 45s
      symptom: [{cluster: hub, object: *addon, where: "!has(object.metadata.ownerReferences)"}]
      healthy: [{cluster: hub, object: {<<: *addon, metadata: {name: policy, ownerReferences: [{kind: ClusterManagementAddOn, name: policy}]}}}]
