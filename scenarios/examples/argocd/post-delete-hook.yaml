name: post-delete-hook
about: An Application with a PostDelete hook cannot be deleted once its cluster is unregistered.
source: https://github.com/argoproj/argo-cd/issues/19571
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
  - commit: {cluster: hub, repository: apps, dir: manifests/hook}
  - install: {cluster: hub, component: application, with: {name: web, repository: apps, destination: spoke}}
  - eventually: {cluster: spoke, object: configmap/web, namespace: default}
  - eventually:
      cluster: hub
      object: &application {apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {namespace: argocd, name: web}}
      where: &has-finalizer object.metadata.finalizers.exists(name, name.startsWith('post-delete-finalizer.'))
  - detach: {hub: hub, cluster: spoke}
  - delete: {cluster: hub, object: *application, wait: false}
  - judge:
      within: 40s
      symptom:
        - {cluster: hub, object: *application, where: *has-finalizer}
      healthy:
        - {cluster: hub, absent: *application}
