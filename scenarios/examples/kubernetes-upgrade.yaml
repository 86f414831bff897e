name: kubernetes-upgrade
about: A hub is upgraded in place from the oldest supported Kubernetes to the newest, and its spoke keeps working after every upgrade.

clusters:
  hub: {kubernetes: "1.29"}
  spoke: {}

steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke}
  - repeat:
      times: 5
      as: i
      steps:
        - upgrade: {cluster: hub, kubernetes: "1.3${i}"}
        - apply:
            cluster: hub
            manifest:
              apiVersion: work.open-cluster-management.io/v1
              kind: ManifestWork
              metadata: {namespace: spoke, name: version}
              spec:
                workload:
                  manifests: [&note {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: hub}, data: {kubernetes: "1.3${i}"}}]
        - eventually: {within: 3m, cluster: spoke, object: *note}
  - eventually: {cluster: hub, every: {apiVersion: v1, kind: Node}, where: "object.status.nodeInfo.kubeletVersion.startsWith('v1.34.')"}
