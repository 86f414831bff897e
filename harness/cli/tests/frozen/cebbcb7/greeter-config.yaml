stack: greeter
params: {reload: true}
images:
  shell: quay.io/example/shell:patched
