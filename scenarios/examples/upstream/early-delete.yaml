name: early-delete
about: A ManifestWork's objects stay on the spoke if the work is deleted before the agent has seen its own AppliedManifestWork.
# The search found this. The agent takes an AppliedManifestWork that is not in its cache to be gone, and removes the work's finalizer:
# pkg/work/spoke/controllers/finalizercontroller/manifestwork_finalize_controller.go in v1.3.1. Eviction cleans up an hour later.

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
  - settle: {clusters: [hub, spoke]}
  - checkpoint: joined

  - when: params.late
    inject: {as: late, cluster: spoke, client: klusterlet-work-sa, resource: appliedmanifestworks, nth: 1, effect: hold-watch, for: 10s}
  - apply:
      cluster: hub
      manifest:
        <<: &work {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, metadata: {namespace: spoke, name: greeting}}
        spec: {workload: {manifests: [&greeting {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: greeting}}]}}
  - eventually: {cluster: hub, object: *work, condition: Available}
  - delete: {cluster: hub, object: *work}
  - judge:
      within: 45s
      symptom: [{cluster: hub, absent: *work}, {cluster: spoke, object: *greeting}]
      healthy: [{cluster: hub, absent: *work}, {cluster: spoke, absent: *greeting}]
