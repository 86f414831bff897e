name: unapproved-certificate
about: An addon never gets its certificate if the first attempt to approve its request fails.
# The search found this. The manager adds the condition Approved to the request in its informer's cache, so its retry takes the
# request to be approved: pkg/addonmanager/controllers/certificate/csrapprove.go in addon-framework v1.3.0, which OCM v1.3.1 uses.

params: {fails: true}

clusters:
  hub: {}
  spoke: {}

variants:
  found: {expect: reproduced, stacks: [upstream]}
  no-fault: {expect: healthy, stacks: [upstream], params: {fails: false}}

steps:
  - install: {cluster: hub, component: hub}
  - import: {hub: hub, cluster: spoke}
  - checkpoint: joined

  - when: params.fails
    inject: {as: error, cluster: hub, client: addon-manager, verb: update, resource: certificatesigningrequests/approval, nth: 1, effect: {status: 500}}
  - install: {cluster: hub, component: addon, with: {name: policy}}
  - judge:
      within: 60s
      symptom:
        - cluster: hub
          object: {apiVersion: certificates.k8s.io/v1, kind: CertificateSigningRequest, metadata: {labels: {open-cluster-management.io/addon-name: policy}}}
          where: "!has(object.status.conditions)"
        - {cluster: hub, absent: &report {apiVersion: v1, kind: ConfigMap, metadata: {namespace: spoke, name: policy-report}}}
      healthy: [{cluster: hub, object: *report}]
