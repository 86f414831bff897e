name: addon-rollout
about: When an addon is enabled on a whole fleet at once, its rollout reaches almost no clusters.

params:
  # Change these four together. ci/nightly derives the other three from `clusters`.
  clusters: 100
  deadline: 150s
  few: 10
  recent: 60s   # during this final period the manager must still make progress, and the control addon must already be done
  shards: 1
  control: true # false omits the control addon's load for a benchmark; the verdict then cannot be `reproduced`
  # The settings of the addon's manager.
  workers: 1
  qps: 5
  burst: 10
  cached: false
  renders: 2
paramsOn:
  # The real manager's works are 0.8 MB each. On 2 cores even the fixed manager needs over 5 min, and by then the
  # broken one has started its second pass through the queue.
  upstream: {deadline: 390s, few: 50}

clusters:
  hub: {}
  spoke: {}

variants:
  reported: {expect: reproduced, stacks: [bundled, upstream]}
  more-workers: {expect: reproduced, stacks: [bundled], params: {workers: 10}}
  fixed: {expect: healthy, stacks: [bundled, upstream], params: {qps: 50, burst: 100}}
  cached: {expect: healthy, stacks: [bundled], params: {cached: true, renders: 1, qps: 0, workers: 10}}

# There is no checkpoint: it could only come before the fleet, and a restarted hub would distort the timings.
steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke}
  - fleet: {hub: hub, count: "${clusters}", shards: "${shards}", with: {vendor: OpenShift}}
  - install: {cluster: hub, component: plain-addon, with: {name: old-metrics, workers: 10}}
  - name: the old addon is available everywhere
    eventually:
      within: 20m
      cluster: hub
      object:
        apiVersion: addon.open-cluster-management.io/v1alpha1
        kind: ManagedClusterAddOn
        metadata: {name: old-metrics}
        status: &is-available {conditions: [{type: Available, status: "True"}]}
      count: &whole-fleet {min: "${clusters}"}

  - measure:
      as: rollout
      cluster: hub
      stages:
        - name: addon created
          object: &addon {apiVersion: addon.open-cluster-management.io/v1alpha1, kind: ManagedClusterAddOn, metadata: {name: &name multicluster-observability-addon}}
          by: object.metadata.namespace
        - name: registered
          object: {<<: *addon, status: {conditions: [{type: RegistrationApplied, status: "True"}]}}
          by: object.metadata.namespace
        - name: CSR created
          object: &csr {apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {labels: {open-cluster-management.io/addon-name: *name}}}
          by: object.metadata.labels['open-cluster-management.io/cluster-name']
        - name: CSR approved
          object: &approved {<<: *csr, status: {conditions: [{type: Approved}]}}
          by: object.metadata.labels['open-cluster-management.io/cluster-name']
        - name: "deploy: work created"
          object: &work {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, metadata: {name: addon-multicluster-observability-addon-deploy-0}}
          by: object.metadata.namespace
        - name: work applied
          object: {<<: *work, status: {conditions: [{type: Applied, status: "True"}]}}
          by: object.metadata.namespace
        - name: "deploy: available"
          object: &available {<<: *addon, status: *is-available}
          by: object.metadata.namespace
  # Approvals are cheap, so only a rate limit can delay one until the control addon has reached `few` clusters.
  # With the kind spoke there are `clusters` + 1 spokes, so `max` means that at least one CSR is not yet approved.
  - watch:
      as: control-overtakes-approvals
      all:
        - {cluster: hub, object: &control {<<: *available, metadata: {name: control}}, count: {min: "${few}"}}
        - {cluster: hub, object: *approved, count: {max: "${clusters}"}}
  - name: disable the old addon
    delete: {cluster: hub, object: {apiVersion: addon.open-cluster-management.io/v1alpha1, kind: ClusterManagementAddOn, metadata: {name: old-metrics}}}
  - name: enable the new one
    install:
      cluster: hub
      component: observability
      with: {spoke: spoke, workers: "${workers}", qps: "${qps}", burst: "${burst}", cached: "${cached}", renders: "${renders}"}
  # The control addon does the same deploy work on the same machine at the same time, but without a rate limit.
  - name: enable the control
    when: params.control
    install:
      cluster: hub
      component: plain-addon
      with: {name: control, secrets: 6, workers: "${workers}", cached: "${cached}", renders: "${renders}"}

  - judge:
      within: "${deadline}"
      symptom:
        - {cluster: hub, object: *addon, count: *whole-fleet}
        - {cluster: hub, object: *available, count: {max: "${few}"}}
        - any:
            - {cluster: hub, object: *approved, recent: "${recent}"}
            - {cluster: hub, object: *work, recent: "${recent}"}
            - {cluster: hub, object: *available, recent: "${recent}"}
        # CPU starvation would stall any rollout. Rule it out: the control addon is available everywhere, and has been for a while.
        - {cluster: hub, object: *control, count: *whole-fleet}
        - {cluster: hub, object: *control, recent: "${recent}", count: 0}
        - {seen: control-overtakes-approvals}
        - &fleet-is-up
          cluster: hub
          every: {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, status: {conditions: [{type: ManagedClusterConditionAvailable, status: "True"}]}}
      healthy:
        - {cluster: hub, object: *addon, count: *whole-fleet}
        - {cluster: hub, every: *available}
        - {cluster: hub, object: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: spoke, name: multicluster-observability-addon-report}}}
        - *fleet-is-up
