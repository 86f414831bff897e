# Kills a client in another cluster and one in the same, and then plays other faults through the proxy.
# Its last rule never fires, so every step passes and the run fails.
name: s
clusters: {hub: {}, spoke: {}}
steps:
  - install: {cluster: hub, component: hub}
  - import: &import {hub: hub, cluster: spoke, with: {leaseDurationSeconds: 2}}
  - checkpoint: joined

  - inject: {as: agent-dies, cluster: hub, client: &agent "^system:open-cluster-management:spoke:", resource: manifestworks/status, nth: 1, effect: kill-client}
  - apply:
      cluster: hub
      manifest:
        <<: &work {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, metadata: {namespace: spoke, name: work}}
        spec: {workload: {manifests: [{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: delivered}}]}}
  - eventually:
      all:
        - {cluster: hub, object: {<<: *work, status: {conditions: [{type: Applied, status: "True"}]}}}
        - cluster: spoke
          object:
            <<: &pod {apiVersion: v1, kind: Pod}
            metadata: {labels: {app: klusterlet-agent}}
            status: &killed {containerStatuses: [{ready: true, restartCount: 1, lastState: {terminated: {exitCode: 137}}}]}
  - lift: agent-dies

  - save: {as: leader, cluster: hub, object: {<<: *pod, metadata: {labels: {app: hub}}}, value: object.metadata.name}
  - apply: {cluster: hub, manifest: {<<: &lease {apiVersion: coordination.k8s.io/v1, kind: Lease}, metadata: {name: own}, spec: {holderIdentity: "${leader}_1", acquireTime: &then "2020-01-01T00:00:00.000000Z"}}}
  - apply: {cluster: hub, manifest: {<<: *lease, metadata: {name: other}, spec: {holderIdentity: "${leader}x_1", acquireTime: *then}}}
  - inject: {as: hub-dies, cluster: hub, client: "-hub:hub$", verb: create, resource: namespaces, name: other, times: 1, effect: kill-client, freeLeases: true}
  - apply:
      cluster: hub
      manifest:
        <<: &cluster {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster}
        metadata: {name: other}
        spec: {hubAcceptsClient: true}
  - eventually:
      all:
        - {seen: hub-dies, count: 1}
        - {cluster: hub, object: {<<: *lease, metadata: {name: own}, spec: {holderIdentity: null}}}
        - {cluster: hub, object: {<<: *lease, metadata: {name: other}, spec: {holderIdentity: "${leader}x_1"}}}
        - {cluster: hub, object: {<<: *pod, metadata: {labels: {app: hub}}, status: *killed}}
        - {cluster: hub, object: {<<: *cluster, metadata: {name: other}, status: {conditions: [{type: HubAcceptedManagedCluster, status: "True"}]}}}
  - lift: hub-dies
  - name: no other process was killed
    holds:
      for: 1s
      all:
        - {cluster: hub, object: *pod, where: &restarted "!(object.metadata.namespace in ['kube-system', 'local-path-storage']) && object.status.containerStatuses[0].restartCount > 0", count: 1}
        - {cluster: spoke, object: *pod, where: *restarted, count: 1}

  - name: serving
    rotate: {cluster: hub, ca: serving}
  - eventually:
      cluster: spoke
      log: {<<: &log {namespace: open-cluster-management-agent, selector: app=klusterlet-agent}, matches: UnknownIssuer, since: serving}
  - import: *import
  - delete: {cluster: hub, object: *work}
  - name: client
    rotate: {cluster: hub, ca: client}
  - eventually: {cluster: spoke, log: {<<: *log, matches: Unauthorized, since: client}}

  - inject: {as: idle, cluster: hub, client: nobody, effect: lose-answer}
