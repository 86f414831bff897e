name: local-cluster-upgrade
about: The hub's console offers no update for the hub itself, and stays at 84% after a manual upgrade.

params:
  failedRead: fatal   # whether a failed read ends the curator's Job; on the upstream stack, it selects the revision
  fault: outage
  kubernetes: ""      # the hub's version; `fault: upgrade` needs 1.33
  within: 30s
allowed:
  failedRead: [fatal, retry]
  fault: [outage, upgrade, kill, none]

clusters:
  hub: {kubernetes: "${kubernetes}"}
  remote: {}

variants:
  reported: {expect: reproduced}
  fixed: {expect: healthy, params: {failedRead: retry}}
  no-outage: {expect: healthy, params: {fault: none}}
  pod-killed: {expect: reproduced, params: {failedRead: retry, fault: kill}}
  # The real Job's polls are 60 s apart, and may miss an outage this short.
  kubernetes-upgrade: {expect: reproduced, stacks: [bundled], params: {fault: upgrade, kubernetes: "1.33"}}

steps:
  - install: {cluster: hub, component: hub}
  - install: {cluster: hub, component: version-operator, with: {version: 4.10.8}}
  - install: {cluster: remote, component: version-operator, with: {version: 4.10.9}}
  - install: {cluster: hub, component: cluster-lifecycle, with: {failedRead: "${failedRead}"}}
  - import: {hub: hub, cluster: hub, as: local-cluster}
  - import: {hub: hub, cluster: remote}
  - checkpoint: joined
  - name: advertise 4.10.9
    patch:
      cluster: hub
      subresource: status
      object:
        <<: &version {apiVersion: config.openshift.io/v1, kind: ClusterVersion, metadata: {name: version}}
        status: {availableUpdates: [{version: 4.10.9}]}
  - name: the console offers it
    eventually:
      within: 3m
      cluster: hub
      object:
        <<: &local {apiVersion: v1, kind: ConfigMap, metadata: {namespace: local-cluster, name: console}}
        data: {version: 4.10.8, offered: "true"}

  - save:
      as: overOnePoll
      cluster: hub
      object: {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: open-cluster-management-hub, name: curator}}
      value: object.metadata.annotations['hubspoke.over-one-poll']
  - name: hold upgrades at 84%
    patch: {cluster: hub, object: {<<: *version, metadata: {name: version, annotations: {hubspoke.hold-at: "84"}}}}
  - name: curate the upgrade to 4.10.9
    apply:
      cluster: hub
      manifest:
        <<: &curator {apiVersion: cluster.open-cluster-management.io/v1beta1, kind: ClusterCurator, metadata: {namespace: local-cluster, name: local-cluster}}
        spec: {desiredCuration: upgrade, upgrade: {desiredUpdate: 4.10.9}}
  # The console changes right after the write that ends a poll. An outage that started during a poll would end the fixed Job too.
  - name: the console shows 84%
    eventually: {within: 3m, cluster: hub, object: {<<: *local, data: {upgrading: "true", percent: "84"}}}
  - {when: params.fault == 'outage', outage: hub}
  - {when: params.fault == 'upgrade', upgrade: {cluster: hub, kubernetes: "1.34"}}
  # Delete the Job's pod, as a node drain would.
  - {when: params.fault == 'kill', delete: {cluster: hub, all: true, object: {apiVersion: v1, kind: Pod, metadata: {namespace: local-cluster}}}}
  # Wait for a fixed time, because the hub shows nothing while it is down, and the real fixed Job does not log a failed read.
  - name: the remote cluster stays at 4.10.9 until the Job has polled
    holds: {for: "${overOnePoll}", cluster: remote, object: {<<: *version, status: {desired: {version: 4.10.9}}}}
  - {when: params.fault == 'outage', restore: hub}
  - name: let the upgrade end
    patch: {cluster: hub, object: {<<: *version, metadata: {name: version, annotations: {hubspoke.hold-at: null}}}}
  - eventually: {cluster: hub, object: {<<: *local, data: {version: 4.10.9}}}
  # The real Job needs up to two more polls.
  - name: the Job has ended
    eventually:
      within: 4m
      cluster: hub
      object: &job {apiVersion: batch/v1, kind: Job, metadata: {namespace: local-cluster, labels: {open-cluster-management: curator-job}}}
      where: object.status.conditions.exists(c, c.type in ['Complete', 'Failed'] && c.status == 'True')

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
        - {cluster: hub, object: {<<: *job, status: {conditions: [{type: Failed, status: "True"}]}}}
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
