name: secret-cache
about: The klusterlet operator keeps every Secret of its cluster in memory, so other teams' Secrets make it grow.
source: https://github.com/open-cluster-management-io/ocm/pull/185

params: {operator: registration-operator-v0.10.0}

clusters:
  spoke: {}

variants:
  reported: {expect: reproduced, stacks: [upstream]}
  fixed: {expect: healthy, stacks: [upstream], params: {operator: registration-operator}}

steps:
  - apply: {cluster: spoke, file: manifests/klusterlet-operator.yaml}
  - name: the operator watches Secrets
    eventually: &watching
      cluster: spoke
      requests: {client: "serviceaccount:default:klusterlet", resource: secrets}
      where: requests.openWatches > 0
  - apply: {cluster: spoke, manifest: {apiVersion: v1, kind: Namespace, metadata: {name: team}}}
  - name: make 100 kB of text
    save:
      as: text
      cluster: spoke
      object: namespace/team
      value: "'0123456789'.replace('', '0123456789').replace('', '0123456789').replace('', '0123456789').replace('', '0123456789').substring(0, 100000)"
  - name: another team stores 60 MB in Secrets
    repeat:
      times: 600
      as: index
      steps:
        - apply:
            cluster: spoke
            manifest: {apiVersion: v1, kind: Secret, metadata: {namespace: team, name: "file-${index}"}, stringData: {file: "${text}"}}
  - judge:
      within: 30s
      after: 10s
      symptom:
        - cluster: spoke
          usage: &operator {namespace: default, selector: app=klusterlet, since: another team stores 60 MB in Secrets}
          where: usage.memoryGrowth > '45Mi'
      healthy:
        - *watching
        - {cluster: spoke, usage: *operator, where: "usage.memoryGrowth < '15Mi'"}
