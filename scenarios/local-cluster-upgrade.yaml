name: local-cluster-upgrade
about: The hub offers no update for itself, and after a manual upgrade stays at 84%.

params:
  failedRead: fatal   # what a failed read does to the curator's Job
  fault: outage
  within: 30s
allowed:
  failedRead: [fatal, retry]
  fault: [outage, kill, none]

clusters:
  hub: {}
  remote: {}

variants:
  reported: {expect: reproduced, stacks: [bundled]}
  fixed: {expect: healthy, stacks: [bundled], params: {failedRead: retry}}
  no-outage: {expect: healthy, stacks: [bundled], params: {fault: none}}
  pod-killed: {expect: reproduced, stacks: [bundled], params: {failedRead: retry, fault: kill}}

steps:
  - install: {cluster: hub, component: hub}
  - install: {cluster: hub, component: version-operator, with: {version: 4.10.8}}
  - install: {cluster: remote, component: version-operator, with: {version: 4.10.9}}
  - install: {cluster: hub, component: cluster-lifecycle, with: {failedRead: "${failedRead}"}}
  - import: {hub: hub, cluster: hub, as: local-cluster}
  - import: {hub: hub, cluster: remote}
  - name: advertise 4.10.9
    patch:
      cluster: hub
      subresource: status
      object:
        <<: &version {apiVersion: config.openshift.io/v1, kind: ClusterVersion, metadata: {name: version}}
        status: {availableUpdates: [{version: 4.10.9}]}
  - name: the console offers it
    eventually:
      cluster: hub
      object:
        <<: &local {apiVersion: v1, kind: ConfigMap, metadata: {namespace: local-cluster, name: console}}
        data: {version: 4.10.8, offered: "true"}

  - name: hold upgrades at 84%
    patch: {cluster: hub, object: {<<: *version, metadata: {name: version, annotations: {hubspoke.hold-at: "84"}}}}
  - name: curate the upgrade to 4.10.9
    apply:
      cluster: hub
      manifest:
        <<: &curator {apiVersion: cluster.open-cluster-management.io/v1beta1, kind: ClusterCurator, metadata: {namespace: local-cluster, name: local-cluster}}
        spec: {desiredCuration: upgrade, upgrade: {desiredUpdate: 4.10.9}}
  # From here the Job only reads. A failed write of the progress would end the fixed Job too.
  - name: the console shows 84%
    eventually: {cluster: hub, object: {<<: *local, data: {upgrading: "true", percent: "84"}}}
  - {when: params.fault == 'outage', outage: hub}
  - {when: params.fault == 'kill', kill: {cluster: hub, namespace: local-cluster, selector: app=curator-job}}
  - name: the remote cluster stays at 4.10.9 for three of the Job's polls
    holds: {for: 6s, cluster: remote, object: {<<: *version, status: {desired: {version: 4.10.9}}}}
  - {when: params.fault == 'outage', restore: hub}
  - name: let the upgrade end
    patch: {cluster: hub, object: {<<: *version, metadata: {name: version, annotations: {hubspoke.hold-at: null}}}}
  - eventually: {cluster: hub, object: {<<: *local, data: {version: 4.10.9}}}

  - name: advertise 4.10.11 locally
    patch: {cluster: hub, subresource: status, object: &advertised {<<: *version, status: {availableUpdates: [{version: 4.10.11}]}}}
  - name: advertise 4.10.11 remotely
    patch: {cluster: remote, subresource: status, object: *advertised}
  - name: both updates reach the hub
    eventually: {cluster: hub, count: 2, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: console}, data: {updates: 4.10.11}}}
  - name: is the update offered?
    judge:
      within: "${within}"
      symptom:
        - cluster: hub
          object:
            <<: &job {apiVersion: batch/v1, kind: Job, metadata: {namespace: local-cluster, labels: {app: curator-job}}}
            status: {conditions: [{type: Failed, status: "True"}]}
        - &busy {cluster: hub, object: {<<: *curator, status: {conditions: [{type: clustercurator-job, status: "False", reason: Job_has_finished}]}}}
        - {cluster: hub, object: {<<: *local, data: {version: 4.10.9, updates: 4.10.11, offered: "false"}}}
        - &offered-remotely {cluster: hub, object: {<<: *local, metadata: {namespace: remote, name: console}, data: {version: 4.10.9, offered: "true"}}}
      healthy:
        - {cluster: hub, every: {<<: *job, status: {succeeded: 1, failed: null}}}
        - {cluster: hub, object: {<<: *local, data: {version: 4.10.9, updates: 4.10.11, offered: "true"}}}
        - *offered-remotely

  - name: upgrade to 4.10.11 by hand
    patch: {cluster: hub, object: {<<: *version, spec: {desiredUpdate: {version: 4.10.11}}}}
  - name: does the console see the end?
    judge:
      within: "${within}"
      symptom:
        - *busy
        - {cluster: hub, object: {<<: *local, data: {version: 4.10.11, upgrading: "true", percent: "84"}}}
      healthy:
        - {cluster: hub, object: {<<: *local, data: {version: 4.10.11, upgrading: "false", updates: ""}}}
