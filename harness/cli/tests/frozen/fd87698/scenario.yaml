name: frozen
about: Every key and verb of a scenario.
source: https://example.test/bug
stack: stack
params: {hub: "", faults: false, charts: false, rounds: 2}
images:
  own: {binary: bash}
clusters:
  hub: {kubeconfig: "${hub}"}
  spoke: {}
variants:
  plain: {expect: healthy, stacks: [frozen]}
  faults: {expect: healthy, params: {faults: true}}
  charts: {expect: healthy, params: {charts: true}}
steps:
  - measure:
      as: rounds
      cluster: hub
      stages:
        - name: made
          object: &made {apiVersion: v1, kind: ConfigMap, metadata: {labels: {made: here}}}
          where: has(object.data)
          by: object.metadata.name
  - install: {cluster: spoke, component: talker, with: {name: talker}}
  - {when: params.charts, install: {cluster: hub, component: chart}}
  - load: {cluster: hub, images: ["${images.own}"]}
  - import: {hub: hub, cluster: spoke, as: member, with: {note: first}, tryFor: 30s}
  - fleet: {hub: hub, count: 3, shards: 2, with: {}}
  - upload: {cluster: hub, namespace: default, configMap: files, dirs: [stack/files]}
  - approve: {cluster: hub, object: {apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest}, where: object.metadata.name == 'none'}
  - save: {as: node, cluster: hub, object: {apiVersion: v1, kind: Node}, value: object.metadata.name, within: 30s}
  - repeat:
      times: "${rounds}"
      as: round
      steps:
        - apply: {cluster: hub, expand: true, manifest: {<<: *made, metadata: {name: "made-${round}", labels: {made: here}}, data: {node: "${node}"}}}
  - patch: {cluster: hub, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: made-0}, data: {patched: "yes"}}}
  - patch: {cluster: spoke, subresource: status, object: {apiVersion: v1, kind: Namespace, metadata: {name: default}, status: {phase: Active}}}
  - run: {cluster: hub, command: [sh, -c, 'test -f "$KUBECONFIG" && test "$NODE" = ${node}'], env: {NODE: "${node}"}, timeout: 10s}
  # A scenario may name a step and a watch of its stack.
  - eventually:
      within: 2m
      all:
        - {cluster: spoke, log: {namespace: default, selector: app=talker, matches: hello, since: start the talker}, count: {min: 1}}
        - {seen: talker runs}
  - holds: {for: 200ms, cluster: hub, every: *made, where: has(object.data.node)}
  - never: {for: 200ms, any: [{cluster: hub, object: *made, count: 5}, {cluster: hub, object: *made, recent: 1s}]}
  - {when: params.faults, kill: {cluster: spoke, namespace: default, selector: app=talker}}
  - {when: params.faults, rotate: {cluster: hub, ca: serving}}
  - {when: params.faults, outage: hub}
  - {when: params.faults, restore: hub}
  - {when: params.faults, partition: [hub, spoke]}
  - {when: params.faults, stop: spoke}
  - {when: params.faults, start: spoke}
  - {when: params.faults, destroy: spoke}
  - {when: params.faults, create: spoke}
  - {when: params.faults, heal: [spoke, hub]}
  - detach: {hub: hub, cluster: spoke, as: member}
  - delete: {cluster: hub, object: *made, all: true, wait: true, within: 30s, ifPresent: true, propagation: Foreground}
  - name: nothing is left
    judge: {within: 20s, for: 1s, after: 1s, symptom: [{cluster: hub, object: *made}], healthy: [{cluster: hub, absent: *made}]}
