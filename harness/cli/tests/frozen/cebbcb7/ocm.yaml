# ocm.yaml, for: hubspoke run work-and-addon --offline --config ocm.yaml
stack: upstream
params: {source: ../ocm}
images:
  registration-operator: bin/registration-operator
  registration: bin/registration
  work: bin/work
  placement: bin/placement
  addon-manager: bin/addon
