# The bundled controllers are kept from seeing an addon go. It has to go all the same, with its Secret and its work.
name: s
clusters: {hub: {}, spoke: {}}
steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke}
  - install: &addon {cluster: hub, component: addon, with: {name: policy}}
  - eventually: &registered
      all:
        - {cluster: spoke, object: &secret {apiVersion: v1, kind: Secret, metadata: {namespace: open-cluster-management-agent-addon, name: policy-hub-kubeconfig}}}
        - cluster: hub
          object:
            <<: &enabled {apiVersion: addon.open-cluster-management.io/v1alpha1, kind: ManagedClusterAddOn, metadata: {namespace: spoke, name: policy}}
            status: {conditions: [{type: ClusterCertificateRotated, status: "True"}]}

  - inject: &blind {as: before-kill, cluster: hub, client: "^system:open-cluster-management:spoke:", resource: managedclusteraddons, effect: hold-watch}
  - inject: {<<: *blind, as: installer, client: "hub:hub$", resource: clustermanagementaddons}
  - watch: {as: addon-made, cluster: hub, object: *enabled}
  - delete: {cluster: hub, object: {apiVersion: addon.open-cluster-management.io/v1alpha1, kind: ClusterManagementAddOn, metadata: {name: policy}}}
  - delete: {cluster: hub, ifPresent: true, object: *enabled}
  - eventually: {all: [{seen: before-kill}, {cluster: spoke, object: *secret}]}
  - kill: {cluster: spoke, namespace: open-cluster-management-agent, selector: app=klusterlet-agent}
  - lift: before-kill
  - name: the next agent removes the Secret
    eventually: &gone {cluster: spoke, absent: *secret}
  - name: the hub does not make the addon again
    holds: {for: 1s, all: [{seen: addon-made, count: {max: 1}}, {cluster: hub, absent: *enabled}]}
  - lift: installer
  # The garbage collector may be late, and the next watch must not count this one.
  - delete: {cluster: hub, ifPresent: true, object: &work {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, metadata: {namespace: spoke, name: addon-policy-deploy-0}}}

  - install: *addon
  - eventually: *registered
  - inject: {<<: *blind, as: before-detach}
  - eventually: {cluster: hub, object: *work}
  - watch: {as: work-made, cluster: hub, object: *work}
  - inject: {<<: *blind, as: manager, client: ":policy-manager$"}
  - detach: {hub: hub, cluster: spoke}
  - name: the operator removes the Secret
    eventually: *gone
  - name: the manager does not make the work again
    holds: {for: 1s, all: [{seen: work-made, count: {max: 1}}, {cluster: hub, absent: *work}]}
