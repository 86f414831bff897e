name: first-work
clusters: {hub: {}, spoke: {}}
steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke}
  - checkpoint: joined
  - apply:
      cluster: hub
      manifest:
        apiVersion: work.open-cluster-management.io/v1
        kind: ManifestWork
        metadata: {namespace: spoke, name: first}
        spec: {workload: {manifests: [&map {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: first}}]}}
  - eventually: {within: 3m, cluster: spoke, object: *map}
