name: fleet-join
about: Virtual spokes join a hub, and stay available.

params:
  clusters: 20
  shards: 2
  stayFor: 5s   # a lease has a grace period of five minutes, so only a longer time proves that leases are renewed
  hub: ""       # the kubeconfig of an existing hub, as an absolute path

clusters:
  hub: {kubeconfig: "${hub}"}

steps:
  - {when: params.hub == '', install: {cluster: hub, component: hub}}
  - measure:
      as: join
      cluster: hub
      stages:
        - name: accepted
          object:
            <<: &cluster {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster}
            status: {conditions: [{type: HubAcceptedManagedCluster, status: "True"}]}
          by: object.metadata.name
        - name: available
          object: &available {<<: *cluster, status: {conditions: [{type: ManagedClusterConditionAvailable, status: "True"}]}}
          by: object.metadata.name
  - fleet: {hub: hub, count: "${clusters}", shards: "${shards}"}
  - holds: {for: "${stayFor}", cluster: hub, object: *available, where: "'hubspoke.fleet' in object.metadata.labels", count: {min: "${clusters}"}}
