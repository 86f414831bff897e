name: work-and-addon
about: A spoke joins, a ManifestWork is applied and removed, an addon gets its certificate, and the spoke is detached.

clusters:
  hub: {}
  spoke: {}

steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke}
  - apply:
      cluster: hub
      manifest:
        <<: &work {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, metadata: {namespace: spoke, name: greeting}}
        spec: {workload: {manifests: [&greeting {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: greeting}, data: {text: hello}}]}}
  - eventually: {cluster: spoke, object: *greeting}
  - eventually: {cluster: hub, object: {<<: *work, status: {conditions: [{type: Applied, status: "True"}, {type: Available, status: "True"}]}}}
  - delete: {cluster: hub, object: *work}
  - eventually: {cluster: spoke, absent: *greeting}

  - install: {cluster: hub, component: addon, with: {name: policy}}
  - name: the addon writes to the hub with its own certificate
    eventually: {within: 3m, cluster: hub, object: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: spoke, name: policy-report}}}
  - eventually:
      within: 3m
      cluster: hub
      object: {apiVersion: addon.open-cluster-management.io/v1alpha1, kind: ManagedClusterAddOn, status: {conditions: [{type: Available, status: "True"}]}}

  - detach: {hub: hub, cluster: spoke}
  - eventually: {cluster: spoke, absent: {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: open-cluster-management-agent-addon}}}
