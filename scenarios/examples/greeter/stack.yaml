name: greeter
about: A shell loop that prints a greeting from a ConfigMap. It is an example of a stack that has nothing to do with OCM.

images:
  # A program on PATH, wrapped into an image. `--image shell=...` replaces it.
  shell: {binary: bash}

components:
  greeter:
    params: {reload: false}
    steps:
      - apply: {cluster: "${cluster}", file: greeter.yaml}
      - eventually:
          cluster: "${cluster}"
          object: {apiVersion: apps/v1, kind: Deployment, metadata: {namespace: default, name: greeter}, status: {availableReplicas: 1}}
