name: courier
about: A small product that is not OCM. Its hub clones a repository, and reads the address that each spoke has pushed.

images:
  courier:
    packages: [git]
    files: {/opt/courier: scripts, /bin/idle: hubspoke-controllers}
    links: {/usr/local/bin/pull: /opt/courier/pull.sh}
    user: 999
    env: {HOME: /tmp}
    entrypoint: [idle, idle]

presets:
  without-pods: {apiOnly: true, flags: {apiServer: {event-ttl: 1m}}}

components:
  depot:
    steps:
      - apply:
          cluster: "${cluster}"
          file: depot.yaml
          replace: {"{{name}}": depot}
          images: {example.com/courier: "${images.courier}"}
          patches: [{kind: Deployment, spec: {replicas: 1}}]
      - eventually: {cluster: "${cluster}", object: deployment/depot, condition: Available}

import:
  first: cluster
  cluster:
    - kubeconfig: {as: access, cluster: "${cluster}", namespace: default, serviceAccount: default}
  hub:
    - save: {as: server, value: "yaml(params.access).clusters[0].cluster.server"}
    - apply: {cluster: "${hub}", manifest: {apiVersion: v1, kind: Secret, metadata: {name: spokes}, stringData: {"${as}": "${server}"}}}
  joined:
    cluster: "${hub}"
    exec: {namespace: default, selector: app=depot, command: [cat, "/spokes/${as}"]}
    where: result.stdout == params.server
