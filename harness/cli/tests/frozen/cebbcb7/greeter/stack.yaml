name: greeter
images:
  shell: {binary: bash}
components:
  greeter:
    params: {reload: false}
    steps:
      - apply: {cluster: "${cluster}", file: greeter.yaml}
