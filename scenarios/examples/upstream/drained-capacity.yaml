name: drained-capacity
about: A worker that is drained for maintenance still counts towards the capacity of its ManagedCluster.
source: https://github.com/open-cluster-management-io/community/issues/77

params: {remove: false}

clusters:
  hub: {}
  spoke: {workers: 2}

variants:
  reported: {expect: reproduced, stacks: [upstream]}
  node-removed: {expect: healthy, stacks: [upstream], params: {remove: true}}

steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke}
  - save:
      as: capacity
      cluster: hub
      object: &cluster {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, metadata: {name: spoke}}
      value: object.status.capacity.cpu
  - save: {as: allocatable, cluster: hub, object: *cluster, value: object.status.allocatable.cpu}
  # Drain the worker without the agent, so that the status does not have to wait for a leader election.
  - save:
      as: node
      cluster: spoke
      object: {apiVersion: v1, kind: Pod, metadata: {namespace: open-cluster-management-agent, labels: {app: klusterlet-agent}}, status: {phase: Running}}
      value: "object.spec.nodeName == 'worker1' ? 'worker2' : 'worker1'"

  - name: maintenance begins
    drain: {cluster: spoke, node: "${node}", within: 90s}
  - when: params.remove
    stop: {cluster: spoke, node: "${node}"}
  - when: params.remove
    delete: {cluster: spoke, object: {apiVersion: v1, kind: Node, metadata: {name: "${node}"}}}
  - judge:
      within: 30s
      symptom:
        # Since the report, OCM leaves a cordoned node out of `allocatable`. That shows here that the status is not stale.
        - &cordon-is-seen {cluster: hub, object: *cluster, where: "quantity(object.status.allocatable.cpu).isLessThan(quantity(params.allocatable))"}
        - {cluster: hub, object: {<<: *cluster, status: {capacity: {cpu: "${capacity}"}}}}
      healthy:
        - *cordon-is-seen
        - {cluster: hub, object: *cluster, where: "quantity(object.status.capacity.cpu).isLessThan(quantity(params.capacity))"}
