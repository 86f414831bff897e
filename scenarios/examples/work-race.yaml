name: work-race
about: An object that is removed from a ManifestWork right after the work is created may stay on the spoke.
source: https://github.com/open-cluster-management-io/ocm/issues/632

params: {rounds: 30}

clusters:
  hub: {}
  spoke: {}

variants:
  reported: {expect: reproduced, stacks: [upstream]}
  bundled-agent: {expect: healthy, stacks: [bundled]}

steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke}
  - name: note each second object that reaches the spoke
    watch: {as: raced, cluster: spoke, object: &dropped {apiVersion: v1, kind: ConfigMap, metadata: {labels: {role: dropped}}}}
  - repeat:
      times: "${rounds}"
      as: i
      steps:
        - apply:
            cluster: hub
            manifest:
              <<: &work {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, metadata: {namespace: spoke, name: "race-${i}"}}
              spec:
                workload:
                  manifests:
                    - &kept {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: "kept-${i}"}}
                    - {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: "dropped-${i}", labels: {role: dropped}}}
        # Wait until the agent has started on the work, because an earlier change would not race with it.
        - eventually: {cluster: spoke, object: *kept}
        - patch: {cluster: hub, object: {<<: *work, spec: {workload: {manifests: [*kept]}}}}
  - name: the agent has seen every change
    eventually:
      within: 2m
      cluster: hub
      count: "${rounds}"
      object: {apiVersion: work.open-cluster-management.io/v1, kind: ManifestWork, status: {conditions: [{type: Applied, status: "True", observedGeneration: 2}]}}
  - judge:
      within: 60s
      symptom: [{cluster: spoke, object: *dropped}]
      healthy: [{cluster: spoke, absent: *dropped}, {seen: raced}]
