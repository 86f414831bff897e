name: hub-reimport
about: A spoke that was cleaned up by hand never joins its rebuilt hub. The cleanup is the cause, and has the same effect without a rebuild.
source: https://issues.redhat.com/browse/ACM-2483

params:
  klusterlet: v0.9.1   # the version of the operator on the spoke
  rebuild: true        # whether the hub is destroyed and recreated
  cleanUp: true        # whether someone removes the spoke's resources by hand
  tryFor: 60s          # how long the second import is retried
  within: 60s
allowed:
  klusterlet: [v0.9.1, v0.10.0, v1.3.1]

clusters:
  hub: {}
  spoke: {}

variants:
  reported: {expect: reproduced}
  fixed: {expect: healthy, params: {klusterlet: v0.10.0}}
  crd-kept: {expect: healthy, params: {cleanUp: false}}
  no-rebuild: {expect: reproduced, params: {rebuild: false}}

steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke, with: &import {klusterlet: "${klusterlet}", leaseDurationSeconds: 2}}
  - install: {cluster: hub, component: addon, with: {name: policy}}
  - name: the addon reports to the first hub
    eventually:
      within: 3m
      <<: &reports {cluster: hub, object: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: spoke, name: policy-report}}}
  - save: &authority
      as: firstAuthority
      cluster: hub
      object: &cluster-info {apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-public, name: cluster-info}}
      value: yaml(object.data.kubeconfig).clusters[0].cluster['certificate-authority-data']
  - checkpoint: joined

  - name: destroy the hub without detaching
    when: params.rebuild
    destroy: hub
  - {when: params.rebuild, create: hub}
  - {when: params.rebuild, install: {cluster: hub, component: hub}}
  - {when: params.rebuild, install: {cluster: hub, component: addon, with: {name: policy}}}
  - save: {<<: *authority, as: authority}

  - name: stop the operator
    when: params.cleanUp
    patch: {cluster: spoke, object: {apiVersion: apps/v1, kind: Deployment, metadata: &operator {namespace: open-cluster-management, name: klusterlet}, spec: {replicas: 0}}}
  - when: params.cleanUp
    delete: {cluster: spoke, all: true, ifPresent: true, object: {apiVersion: v1, kind: Pod, metadata: {namespace: open-cluster-management, labels: {app: klusterlet}}}}
  - name: stop the agents
    when: params.cleanUp
    delete: {cluster: spoke, all: true, propagation: Foreground, object: {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: open-cluster-management-agent}}}
  - name: orphan the addon's workload
    when: params.cleanUp
    patch: {cluster: spoke, object: {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: open-cluster-management-agent-addon, name: policy, ownerReferences: null}}}
  - save: {as: applied, cluster: spoke, object: {apiVersion: work.open-cluster-management.io/v1, kind: AppliedManifestWork}, value: object.metadata.name}
  - name: release the AppliedManifestWork
    when: params.cleanUp
    patch: {cluster: spoke, object: {apiVersion: work.open-cluster-management.io/v1, kind: AppliedManifestWork, metadata: {name: "${applied}", finalizers: null}}}
  - name: remove its definition
    when: params.cleanUp
    delete: {cluster: spoke, object: {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: appliedmanifestworks.work.open-cluster-management.io}}}
  - name: delete the Klusterlet
    when: params.cleanUp
    delete: {cluster: spoke, wait: false, object: &klusterlet {apiVersion: operator.open-cluster-management.io/v1, kind: Klusterlet, metadata: {name: klusterlet}}}
  - name: start the operator
    when: params.cleanUp
    patch: {cluster: spoke, object: {apiVersion: apps/v1, kind: Deployment, metadata: *operator, spec: {replicas: 1}}}

  # A hub that was not rebuilt still has the status from the first import, which would look like a new join.
  - name: the hub has no available spoke
    eventually:
      cluster: hub
      absent:
        <<: &cluster {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster}
        status: {conditions: [{type: ManagedClusterConditionAvailable, status: "True"}]}
  - name: import again
    import: {hub: hub, cluster: spoke, tryFor: "${tryFor}", with: *import}
  - judge:
      within: "${within}"
      symptom:
        - {cluster: spoke, object: *klusterlet, where: has(object.metadata.deletionTimestamp)}
        - cluster: spoke
          log:
            namespace: open-cluster-management
            selector: app=klusterlet
            matches: unable to list AppliedManifestWorks.*(404|could not find the requested resource)
            since: import again
          count: {min: 3}
        - cluster: hub
          object:
            <<: *cluster
            status: {conditions: [{type: HubAcceptedManagedCluster, status: "True"}, {type: ManagedClusterConditionAvailable, status: Unknown}]}
        # Either the hub still has its first CA, or the symptoms that only a rebuild causes must be present too.
        - any:
            - cluster: hub
              object: *cluster-info
              where: "yaml(object.data.kubeconfig).clusters[0].cluster['certificate-authority-data'] == '${firstAuthority}'"
            - all:
                - {cluster: hub, absent: {apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest}}
                - {cluster: hub, object: *cluster, where: "!object.status.conditions.exists(c, c.type == 'ManagedClusterJoined')"}
                - cluster: spoke
                  log: {namespace: open-cluster-management-agent-addon, selector: app=policy, matches: UnknownIssuer|unknown authority, since: import again}
                  count: {min: 2}
                - cluster: spoke
                  object: {apiVersion: v1, kind: Pod, metadata: {namespace: open-cluster-management-agent-addon, labels: {app: policy}}}
                  where: object.status.containerStatuses[0].restartCount >= 2
      healthy:
        - cluster: hub
          object:
            <<: *cluster
            status: {conditions: [{type: ManagedClusterJoined, status: "True"}, {type: ManagedClusterConditionAvailable, status: "True"}]}
        - cluster: spoke
          object: {apiVersion: v1, kind: Secret, metadata: {namespace: open-cluster-management-agent, name: hub-kubeconfig-secret}}
          where: &trusts "yaml(unbase64(object.data.kubeconfig)).clusters[0].cluster['certificate-authority-data'] == '${authority}'"
        - cluster: spoke
          object: {apiVersion: v1, kind: Secret, metadata: {namespace: open-cluster-management-agent-addon, name: policy-hub-kubeconfig}}
          where: *trusts
        - *reports
