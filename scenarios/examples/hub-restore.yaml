name: hub-restore
about: A destroyed hub is restored from a backup, and its spoke reconnects without a new import.

clusters:
  hub: {}
  spoke: {}

steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke}
  - apply:
      cluster: hub
      manifest:
        <<: &work {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, metadata: {namespace: spoke, name: settings}}
        spec:
          workload:
            manifests:
              - &backed-up
                <<: &settings {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: settings}}
                data: {written: before the backup}
  - save: {as: settingsUid, cluster: spoke, object: *backed-up, value: object.metadata.uid}
  - save:
      as: certificate
      cluster: spoke
      object: &credentials {apiVersion: v1, kind: Secret, metadata: {namespace: open-cluster-management-agent, name: hub-kubeconfig-secret}}
      value: object.data['tls.crt']
  - backup: {cluster: hub, as: nightly}

  - name: make a change that the backup lacks
    patch: {cluster: hub, object: {<<: *work, spec: {workload: {manifests: [&lost {<<: *settings, data: {written: after the backup}}]}}}}
  - eventually: {cluster: spoke, object: *lost}
  - destroy: hub
  - create: {cluster: hub, from: nightly}

  - name: the spoke goes back to what the backup holds
    eventually: {within: 3m, cluster: spoke, object: *backed-up}
  - patch: {cluster: hub, object: {<<: *work, spec: {workload: {manifests: [&new {<<: *settings, data: {written: after the restore}}]}}}}
  - name: a new change reaches the same object, with the same certificate
    eventually:
      all:
        - {cluster: spoke, object: *new, where: object.metadata.uid == params.settingsUid}
        - {cluster: spoke, object: *credentials, where: "object.data['tls.crt'] == params.certificate"}
