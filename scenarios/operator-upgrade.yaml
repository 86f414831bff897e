name: operator-upgrade
about: After an upgrade from 4.7 to 4.8, the descheduler operator is forbidden to create the Role that it now needs.
source: https://bugzilla.redhat.com/show_bug.cgi?id=1941980

params:
  bundle: 4.8-broken
  within: 15s
  namespace: openshift-kube-descheduler-operator
allowed:
  bundle: [4.8-broken, 4.8-incomplete, 4.8-fixed]

clusters:
  cluster: {}

variants:
  reported: {expect: reproduced}
  fixed: {expect: healthy, params: {bundle: 4.8-fixed}}
  incomplete-fix: {expect: reproduced, params: {bundle: 4.8-incomplete}}

steps:
  - install: {cluster: cluster, component: lifecycle-manager}
  - upload: {cluster: cluster, namespace: olm, configMap: operators, dirs: [../fixtures/bundles/descheduler-4.7, "../fixtures/bundles/descheduler-${bundle}"]}
  - install: {cluster: cluster, component: catalog, with: {name: operators}}
  - name: subscribe to 4.7
    apply: {cluster: cluster, file: ../fixtures/manifests/descheduler-subscription.yaml}
  - name: create the KubeDescheduler
    apply:
      cluster: cluster
      manifest:
        <<: &descheduler {apiVersion: operator.openshift.io/v1beta1, kind: KubeDescheduler, metadata: {name: cluster, namespace: "${namespace}"}}
        spec: {deschedulingIntervalSeconds: 3600, profiles: [AffinityAndTaints]}
  - name: 4.7 runs the descheduler
    eventually:
      within: 3m
      cluster: cluster
      object: &operand {apiVersion: apps/v1, kind: Deployment, metadata: {name: cluster, namespace: "${namespace}"}}
      where: &old-interval "'--descheduling-interval=3600s' in object.spec.template.spec.containers[0].args"
  - checkpoint: old-version

  - name: change the channel
    patch: {cluster: cluster, object: {apiVersion: operators.coreos.com/v1alpha1, kind: Subscription, metadata: {name: descheduler, namespace: "${namespace}"}, spec: {channel: "4.8"}}}
  - name: 4.8 has replaced 4.7
    eventually:
      within: 4m
      all:
        - &succeeded
          cluster: cluster
          every: {apiVersion: operators.coreos.com/v1alpha1, kind: ClusterServiceVersion, metadata: {namespace: "${namespace}"}, spec: {version: 4.8.0}, status: {phase: Succeeded}}
        - &service {cluster: cluster, object: {apiVersion: v1, kind: Service, metadata: {name: metrics, namespace: "${namespace}"}}}
  - name: change the interval
    patch: {cluster: cluster, object: {<<: *descheduler, spec: {deschedulingIntervalSeconds: 1800}}}

  - judge:
      within: "${within}"
      symptom:
        - *succeeded
        - *service
        - {cluster: cluster, absent: &role {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: prometheus-k8s, namespace: "${namespace}"}}}
        - {cluster: cluster, absent: &binding {<<: *role, kind: RoleBinding}}
        - {cluster: cluster, absent: &monitor {apiVersion: monitoring.coreos.com/v1, kind: ServiceMonitor, metadata: {name: kube-descheduler, namespace: "${namespace}"}}}
        - {cluster: cluster, object: *operand, where: *old-interval}
        - cluster: cluster
          log: &denials {namespace: "${namespace}", selector: name=descheduler-operator, matches: "prometheus-k8s.{0,2} is forbidden", since: change the channel}
          count: {min: 3}
      healthy:
        - *succeeded
        - *service
        - {cluster: cluster, object: *role}
        - {cluster: cluster, object: *binding}
        - {cluster: cluster, object: *monitor}
        - {cluster: cluster, object: *operand, where: "'--descheduling-interval=1800s' in object.spec.template.spec.containers[0].args"}
        - {cluster: cluster, log: *denials, count: 0}
