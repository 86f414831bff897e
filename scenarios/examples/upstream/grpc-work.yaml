name: grpc-work
about: A spoke registers over gRPC, applies and removes a ManifestWork, and is detached.

params: {mode: Singleton}

clusters:
  hub: {}
  spoke: {}

variants:
  default: {stacks: [upstream]}

steps:
  - install: {cluster: hub, component: hub, with: {grpc: true}}
  - import: {hub: hub, cluster: spoke, with: {grpc: true, mode: "${mode}"}}
  - apply:
      cluster: hub
      manifest:
        <<: &work {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, metadata: {namespace: spoke, name: greeting}}
        spec: {workload: {manifests: [&greeting {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: greeting}}]}}
  - eventually: {cluster: spoke, object: *greeting}
  - eventually: {cluster: hub, object: *work, condition: Applied}
  - name: the gRPC server has written the work's status for the agent
    eventually: {cluster: hub, object: *work, where: "object.metadata.managedFields.exists(f, f.?subresource.orValue('') == 'status' && f.manager == 'server')"}
  - delete: {cluster: hub, object: *work}
  - eventually: {cluster: spoke, absent: *greeting}
  - detach: {hub: hub, cluster: spoke}
