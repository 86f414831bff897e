name: invalid-cluster-secret
about: A cluster Secret that has both a CA and `insecure` crashes the application controller.
source: https://github.com/argoproj/argo-cd/issues/19496
stack: argocd

params: {version: ""}

clusters:
  hub: {}
  spoke: {apiOnly: true}

variants:
  reported: {expect: reproduced, stacks: [argocd], params: {version: v2.12.3}}
  fixed: {expect: healthy, stacks: [argocd]}

steps:
  - install: {cluster: hub, component: argocd, with: {version: "${version}"}}
  - import: {hub: hub, cluster: spoke}
  - commit: {cluster: hub, repository: apps, dir: manifests/web}
  - install: {cluster: hub, component: application, with: {name: web, repository: apps, destination: spoke}}
  - eventually: {cluster: spoke, object: configmap/web, namespace: default}
  - save:
      as: secretConfig
      cluster: hub
      object: &secret {apiVersion: v1, kind: Secret, metadata: {namespace: argocd, name: cluster-spoke}}
      value: |
        unbase64(object.data.config).replace('"caData"', '"insecure": true, "caData"')
  - name: make the cluster insecure
    patch: {cluster: hub, object: {<<: *secret, stringData: {config: "${secretConfig}"}}}
  # This does not wait for the refresh, which a crashing controller never finishes.
  - patch:
      cluster: hub
      object:
        apiVersion: argoproj.io/v1alpha1
        kind: Application
        metadata: {namespace: argocd, name: web, annotations: {argocd.argoproj.io/refresh: normal}}
  - judge:
      within: 30s
      symptom:
        - cluster: hub
          log: &log
            namespace: argocd
            selector: app.kubernetes.io/name=argocd-application-controller
            matches: "^panic: .*insecure flag is not allowed"
            since: make the cluster insecure
      healthy:
        - {cluster: hub, object: pod/argocd-application-controller-0, where: "object.status.containerStatuses[0].restartCount == 0"}
        - {cluster: hub, log: {<<: *log, matches: "error getting cluster REST config"}}
        - {cluster: hub, object: application/web, where: "!object.metadata.?annotations[?'argocd.argoproj.io/refresh'].hasValue()"}
