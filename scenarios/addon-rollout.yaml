name: addon-rollout
about: When an addon is enabled on a whole fleet at once, its rollout reaches almost no clusters.

params:
  clusters: 100
  deadline: 15m # only a time limit: the judge ends as soon as it has observed either state
  few: 10       # at least this many clusters must be waiting for the addon
  recent: 30s   # the period over which the manager's requests are observed, after the control addon is done
  shards: 1
  control: true # false omits the control addon's load for a benchmark; the verdict then cannot be `reproduced`
  # The settings of the addon's manager.
  workers: 1
  qps: 5
  burst: 10
  cached: false
  renders: 2
  # Where the stack runs that manager.
  managerNamespace: open-cluster-management-hub
  managerAccount: multicluster-observability-addon-manager
  managerPods: app=multicluster-observability-addon-manager
paramsOn:
  upstream: {managerNamespace: open-cluster-management-observability, managerAccount: manager, managerPods: app=observability-manager}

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
          object: {<<: *csr, status: {conditions: [{type: Approved}]}}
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
  - name: disable the old addon
    delete: {cluster: hub, object: {apiVersion: addon.open-cluster-management.io/v1alpha1, kind: ClusterManagementAddOn, metadata: {name: old-metrics}}}
  - name: enable the new one
    install:
      cluster: hub
      component: observability
      with: {spoke: spoke, workers: "${workers}", qps: "${qps}", burst: "${burst}", cached: "${cached}", renders: "${renders}"}
  - name: its manager has called the API server
    eventually: {within: 5m, cluster: hub, requests: {client: &manager ":${managerNamespace}:${managerAccount}$", since: enable the new one}}
  - watch:
      as: reads-exceed-the-default-limit
      cluster: hub
      requests: {<<: &secret-reads {client: *manager, verb: get, resource: secrets, period: 5s}, rateOver: 30s}
      # The rate limiter's initial burst must not count, so at least 100 reads must have come before these 30 s.
      where: requests.rate > 6 && double(requests.count) - 30.0 * requests.rate >= 100.0
  # The control addon does the same deploy work on the same machine at the same time, but without a rate limit.
  - name: enable the control
    when: params.control
    install:
      cluster: hub
      component: plain-addon
      with: {name: control, secrets: 6, workers: "${workers}", cached: "${cached}", renders: "${renders}"}

  - judge:
      within: "${deadline}"
      early: true
      for: 15s
      symptom:
        - {cluster: hub, object: *addon, count: *whole-fleet}
        - cluster: hub
          object: *addon
          where: "!object.?status.?conditions.orValue([]).exists(c, c.type == 'Available' && c.status == 'True')"
          count: {min: "${few}"}
        # The manager reads at client-go's default limit of 5 requests/s. It is neither waiting for the API server nor computing.
        - {cluster: hub, requests: {<<: *secret-reads, rateOver: "${recent}"}, where: requests.rate > 4 && requests.rate < 5.5}
        - {seen: reads-exceed-the-default-limit, count: 0}
        - {cluster: hub, requests: {client: *manager, period: 5s, rateOver: "${recent}"}, where: requests.rate * requests.latency < 0.5}
        - {cluster: hub, usage: {namespace: "${managerNamespace}", selector: "${managerPods}", period: 5s}, where: usage.cpu < 0.5}
        # Nor is it waiting for a core: the control addon has done the same work, and was done before that period began.
        - {cluster: hub, object: &control {<<: *available, metadata: {name: control}}, count: *whole-fleet}
        - {cluster: hub, object: *control, recent: "${recent}", count: 0}
        - &fleet-is-up
          cluster: hub
          every: {apiVersion: cluster.open-cluster-management.io/v1, kind: ManagedCluster, status: {conditions: [{type: ManagedClusterConditionAvailable, status: "True"}]}}
      healthy:
        - {cluster: hub, object: *addon, count: *whole-fleet}
        - {cluster: hub, every: *available}
        - {cluster: hub, object: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: spoke, name: multicluster-observability-addon-report}}}
        # The broken manager finishes too, in the end. A healthy one has exceeded that limit, or reads Secrets from a cache.
        - any:
            - {seen: reads-exceed-the-default-limit}
            - {cluster: hub, requests: {<<: *secret-reads, since: enable the new one}, count: {max: "${clusters}"}}
        - *fleet-is-up
