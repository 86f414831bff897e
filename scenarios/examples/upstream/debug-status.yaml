name: debug-status
about: The placement debug endpoint answers a request for a Placement that does not exist with status 200.
source: https://github.com/open-cluster-management-io/ocm/issues/1592

clusters:
  hub: {}

variants:
  reported: {expect: reproduced, stacks: [upstream]}

steps:
  - install: {cluster: hub, component: hub}
  - apply:
      cluster: hub
      manifest:
        apiVersion: v1
        kind: List
        items:
          - {apiVersion: v1, kind: ServiceAccount, metadata: {namespace: default, name: console}}
          - apiVersion: rbac.authorization.k8s.io/v1
            kind: ClusterRole
            metadata: {name: console}
            rules: [{nonResourceURLs: ["/debug/placements/*"], verbs: [get]}]
          - apiVersion: rbac.authorization.k8s.io/v1
            kind: ClusterRoleBinding
            metadata: {name: console}
            roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: console}
            subjects: [{kind: ServiceAccount, namespace: default, name: console}]
  # Both lists read the body, so that the 404 of a wrong path does not count as the fix.
  - judge:
      within: 30s
      symptom:
        - cluster: hub
          http: &request
            namespace: open-cluster-management-hub
            service: cluster-manager-placement
            port: 9443
            path: /debug/placements/default/missing
            serviceAccount: default/console
            tls: {insecureSkipVerify: true}
          # A fixed hub responds only with 404, which would make this check doubtful.
          asWritten: true
          where: response.status == 200 && response.body.matches('missing.*not found')
      healthy:
        - cluster: hub
          http: *request
          where: response.status == 404 && response.body.matches('missing.*not found')
