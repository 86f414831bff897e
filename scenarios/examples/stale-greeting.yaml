name: stale-greeting
about: A program reads its ConfigMap only when it starts.
stack: greeter

params: {reload: false}

clusters:
  main: {}

variants:
  reported: {expect: reproduced, stacks: [greeter]}
  fixed: {expect: healthy, stacks: [greeter], params: {reload: true}}

steps:
  - install: {cluster: main, component: greeter, with: {reload: "${reload}"}}
  - eventually: {cluster: main, log: &old {namespace: default, selector: app=greeter, matches: "greeting: hello"}}
  - patch: {cluster: main, object: {apiVersion: v1, kind: ConfigMap, metadata: {name: greeting}, data: {text: goodbye}}}
  - judge:
      within: 20s
      for: 2s
      symptom:
        - {cluster: main, log: *old, count: {min: 15}}
        - {cluster: main, log: &new {<<: *old, matches: "greeting: goodbye"}, count: 0}
      healthy:
        - {cluster: main, log: *new}
