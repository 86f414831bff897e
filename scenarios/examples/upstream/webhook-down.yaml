name: webhook-down
about: The ClusterManager is not Degraded while its registration webhook is down and no cluster can be created.
source: https://github.com/open-cluster-management-io/ocm/pull/1043

params: {version: v1.0.0}

clusters:
  hub: {}

variants:
  reported: {expect: reproduced, stacks: [upstream]}
  fixed: {expect: healthy, stacks: [upstream], params: {version: v1.1.0}}

steps:
  - install: {cluster: hub, component: hub, with: {version: "${version}"}}
  - name: nothing is degraded so far
    eventually:
      cluster: hub
      object: &well
        <<: &manager {apiVersion: operator.open-cluster-management.io/v1, kind: ClusterManager, metadata: {name: cluster-manager}}
        status: {conditions: [{type: HubRegistrationDegraded, status: "False"}]}
  # The operator would revert a change to the Deployment, but it cannot schedule a pod on a cordoned node.
  - save: {as: node, cluster: hub, object: {apiVersion: v1, kind: Node}, value: object.metadata.name}
  - name: cordon the node
    patch: {cluster: hub, object: {apiVersion: v1, kind: Node, metadata: {name: "${node}"}, spec: {unschedulable: true}}}
  - delete:
      cluster: hub
      all: true
      object: {apiVersion: v1, kind: Pod, metadata: {namespace: open-cluster-management-hub, labels: {app: cluster-manager-registration-webhook}}}
  - name: no cluster can be created
    apply:
      cluster: hub
      refused: "^500 .*failed calling webhook"
      manifest: {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: spoke}, spec: {hubAcceptsClient: true}}
  - judge:
      within: 30s
      symptom:
        - &webhook-is-down
          cluster: hub
          object:
            apiVersion: apps/v1
            kind: Deployment
            metadata: {namespace: open-cluster-management-hub, name: cluster-manager-registration-webhook}
            status: {unavailableReplicas: 1}
        - cluster: hub
          object: *well
          where: "!object.status.conditions.exists(c, c.type.endsWith('Degraded') && c.status == 'True')"
      healthy:
        - *webhook-is-down
        - {cluster: hub, object: {<<: *manager, status: {conditions: [{type: HubRegistrationDegraded, status: "True"}]}}}
