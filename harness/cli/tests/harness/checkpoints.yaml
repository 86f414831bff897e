# Leaves state of every sort before its checkpoint, checks it afterwards, and then spoils it for whoever comes next.
name: s
params: {unique: ""}
clusters: {main: {}, other: {}}
steps:
  - run: {reads: [], command: [sh, -c, "echo ${unique} >>played"]}
  - install: {cluster: other, component: greeter}
  - apply:
      cluster: main
      manifest:
        <<: &lasting {apiVersion: v1, kind: Pod, metadata: {namespace: default, name: lasting}}
        spec:
          restartPolicy: Never
          securityContext: {runAsUser: 0}
          volumes: [{name: empty, emptyDir: {}}, {name: host, hostPath: {path: /var/data, type: DirectoryOrCreate}}]
          containers:
            - name: shell
              image: "${images.shell}"
              stdin: true
              args: [-c, "echo start >>/empty/starts; echo start >>/host/starts; read"]
              volumeMounts: [{name: empty, mountPath: /empty}, {name: host, mountPath: /host}]
  - apply:
      cluster: main
      manifest:
        <<: &crashed {apiVersion: v1, kind: Pod, metadata: {namespace: default, name: crashed}}
        spec:
          volumes: [{name: empty, emptyDir: {}}]
          containers:
            - name: shell
              image: "${images.shell}"
              stdin: true
              args: [-c, "[ -e /empty/crashed ] || { : >/empty/crashed; exit 1; }; read"]
              volumeMounts: [{name: empty, mountPath: /empty}]
  - apply:
      cluster: main
      manifest:
        <<: &leader {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: default, name: leader}}
        spec: {holderIdentity: gone, acquireTime: &then "2020-01-01T00:00:00.000000Z", renewTime: *then}
  - apply:
      cluster: main
      manifest:
        <<: &heartbeat {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: default, name: heartbeat}}
        spec: {renewTime: *then}
  - eventually: &both-run
      all:
        - {cluster: main, object: {<<: *lasting, status: {containerStatuses: [{ready: true, restartCount: 0}]}}}
        - {cluster: main, object: {<<: *crashed, status: {containerStatuses: [{ready: true, restartCount: 1}]}}}
  - save: {as: uid, cluster: main, object: *lasting, value: object.metadata.uid}
  - kubeconfig: {as: access, cluster: other, namespace: default, serviceAccount: default}
  - checkpoint: full

  - holds: {for: 1s, <<: *both-run}
  - eventually: {cluster: main, object: {<<: *lasting, metadata: {namespace: default, name: lasting, uid: "${uid}"}}}
  - holds: {for: 1s, cluster: main, absent: &later {apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: later}}}
  - run: {command: [sh, look.sh], env: {ACCESS: "${access}"}}
  - apply: {cluster: main, manifest: *later}
  - delete: {cluster: main, wait: false, object: *lasting}
  - partition: [main, other]
  - run: {command: [sh, call.sh], env: {ACCESS: "${access}", EXPECTED: "1"}}
