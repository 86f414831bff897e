name: dropped-sync
about: One failed request keeps an automated sync from starting until the Application's next periodic refresh, 2 to 3 minutes later.
# The search found this. When `SetAppOperation` fails, `autoSync` sets the condition SyncError and does not queue the
# Application again: controller/appcontroller.go in Argo CD v3.4.3.
stack: argocd

params: {fails: true}

clusters:
  hub: {}
  spoke: {apiOnly: true}

variants:
  found: {expect: reproduced, stacks: [argocd]}
  no-fault: {expect: healthy, stacks: [argocd], params: {fails: false}}

steps:
  - install: {cluster: hub, component: argocd}
  - import: {hub: hub, cluster: spoke}
  - commit: {cluster: hub, repository: apps, dir: manifests/web}
  - checkpoint: joined

  - when: params.fails
    inject: {as: error, cluster: hub, client: application-controller, verb: get, resource: applications, name: web, nth: 1, effect: {status: 500}}
  - install: {cluster: hub, component: application, with: {name: web, repository: apps, destination: spoke}}
  - judge:
      within: 60s
      symptom:
        - cluster: hub
          object: {apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {namespace: argocd, name: web}, status: {conditions: [{type: SyncError}]}}
        - {cluster: spoke, absent: configmap/web, namespace: default}
      healthy: [{cluster: spoke, object: configmap/web, namespace: default}]
