name: frozen
about: Every key of a stack.
params: {greeting: hello}
images:
  shell: {binary: bash, path: /bash, entrypoint: [/bash]}
  published: {ref: "example.test/published:1"}
components:
  talker:
    params: {name: null, times: 1}
    requires: [{that: params.times > 0, otherwise: "`times` is 1 or more"}]
    steps:
      - name: start the talker
        apply: {cluster: "${cluster}", file: talker.yaml}
      - watch: {as: talker runs, cluster: "${cluster}", object: {apiVersion: v1, kind: Pod, metadata: {name: "${name}"}, status: {phase: Running}}}
  chart:
    steps:
      - helm: {cluster: "${cluster}", release: a, namespace: default, chart: chart, values: {offline: "${offline}"}}
      - helm: {cluster: "${cluster}", release: b, namespace: default, repo: "https://example.test", chart: b, version: 1.2.3, values: {image: "${images.published}"}}
import:
  params: {note: none}
  hub:
    - kubeconfig: {as: access, cluster: "${hub}", namespace: default, serviceAccount: default, inCluster: false}
    - apply: {cluster: "${hub}", manifest: &member {apiVersion: v1, kind: ConfigMap, metadata: {name: "${as}"}, data: {run: "run ${run}", note: "${note}"}}}
  cluster:
    - apply: {cluster: "${cluster}", manifest: {apiVersion: v1, kind: Secret, metadata: {name: hub}, stringData: {kubeconfig: "${access}"}}}
  joined: {cluster: "${hub}", object: *member}
detach:
  hub: [delete: {cluster: "${hub}", object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "${as}"}}}]
  cluster: []
fleet:
  perSpoke: {memoryKiB: 1, descriptors: 1}
  steps: [run: {command: [test, "${count}", -ge, "${shards}"]}]
  cleanup: []
