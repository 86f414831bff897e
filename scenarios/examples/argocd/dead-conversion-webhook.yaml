name: dead-conversion-webhook
about: A conversion webhook that is down on a spoke blocks an Application there that has nothing to do with it.
source: https://github.com/argoproj/argo-cd/issues/20828
stack: argocd

params: {webhook: true}

clusters:
  hub: {}
  spoke: {apiOnly: true}

variants:
  reported: {expect: reproduced, stacks: [argocd]}
  no-webhook: {expect: healthy, stacks: [argocd], params: {webhook: false}}

steps:
  - install: {cluster: hub, component: argocd}
  - import: {hub: hub, cluster: spoke}
  - commit: {cluster: hub, repository: apps, dir: manifests/web}
  - install: {cluster: hub, component: application, with: {name: web, repository: apps, destination: spoke}}
  - eventually: {cluster: spoke, object: configmap/web, namespace: default}
  - apply: {cluster: spoke, file: manifests/widgets.yaml}
  - when: params.webhook
    patch:
      cluster: spoke
      object:
        apiVersion: apiextensions.k8s.io/v1
        kind: CustomResourceDefinition
        metadata: {name: widgets.example.com}
        spec:
          conversion:
            strategy: Webhook
            webhook: {conversionReviewVersions: [v1], clientConfig: {url: "https://127.0.0.1:1/convert"}}
  - name: make the controller list the spoke again
    kill: {cluster: hub, namespace: argocd, selector: app.kubernetes.io/name=argocd-application-controller}
  - commit:
      cluster: hub
      repository: apps
      files: {web.yaml: &second {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: web}, data: {release: "2"}}}
  - install: {cluster: hub, component: refresh, with: {name: web}}
  - judge:
      within: 40s
      symptom:
        - {cluster: spoke, absent: *second}
        - {cluster: hub, object: application/web, where: "object.status.conditions.exists(c, c.message.contains('conversion webhook'))"}
      healthy:
        - {cluster: spoke, object: *second}
