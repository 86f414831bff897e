name: stale-addon-secret
about: An addon that is not enabled on the rebuilt hub keeps running with the old hub's secret.

params: {enableAgain: false, within: 90s}

clusters:
  hub: {}
  spoke: {}

variants:
  suspected: {expect: reproduced}
  enabled-again: {expect: healthy, params: {enableAgain: true}}

steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke}
  - install: &addon {cluster: hub, component: addon, with: {name: policy}}
  - eventually:
      within: 3m
      <<: &reports {cluster: hub, object: {apiVersion: v1, kind: ConfigMap, metadata: {namespace: spoke, name: policy-report}}}
  - save:
      as: kubeconfig
      cluster: spoke
      object: &secret {apiVersion: v1, kind: Secret, metadata: {namespace: open-cluster-management-agent-addon, name: policy-hub-kubeconfig}}
      value: object.data.kubeconfig
  - destroy: hub
  - create: hub
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke}
  - {when: params.enableAgain, install: *addon}
  - judge:
      within: "${within}"
      symptom:
        - {cluster: spoke, object: {<<: *secret, data: {kubeconfig: "${kubeconfig}"}}}
        - {cluster: spoke, log: {namespace: open-cluster-management-agent-addon, selector: app=policy, matches: UnknownIssuer}, count: {min: 2}}
      healthy:
        # Either the addon works again, or it has been removed.
        - any:
            - *reports
            - {cluster: spoke, absent: {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: open-cluster-management-agent-addon, name: policy}}}
