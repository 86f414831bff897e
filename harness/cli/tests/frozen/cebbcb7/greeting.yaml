name: greeting
clusters: {main: {}}
steps:
  - install: {cluster: main, component: greeter, with: {reload: "${reload}"}}
  - eventually: {cluster: main, log: {namespace: default, selector: app=greeter, matches: "greeting: hello"}}
params: {reload: false}
