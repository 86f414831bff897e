name: argocd-sync
about: An Application follows its repository to a spoke, and is deleted. `hubspoke search` can start from it.
stack: argocd

clusters:
  hub: {}
  spoke: {apiOnly: true}

variants:
  default: {stacks: [argocd]}

steps:
  - install: {cluster: hub, component: argocd}
  - import: {hub: hub, cluster: spoke}
  - commit: {cluster: hub, repository: apps, dir: manifests/web}
  - checkpoint: joined
  - install: {cluster: hub, component: application, with: {name: web, repository: apps, destination: spoke}}
  - eventually: {cluster: spoke, object: configmap/web, namespace: default}
  - commit:
      cluster: hub
      repository: apps
      files: {web.yaml: &second {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: web}, data: {release: "2"}}}
  - install: {cluster: hub, component: refresh, with: {name: web}}
  - eventually: {cluster: spoke, object: *second}
  - delete: {cluster: hub, object: {apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {namespace: argocd, name: web}}}
  - eventually: {cluster: spoke, absent: configmap/web, namespace: default}
