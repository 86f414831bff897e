name: guest-outage
about: A pod reaches a Service by name, loses it in an outage, and reaches it again.
clusters: {main: {}}
images: {shell: {}}
steps:
  - name: caller
    apply:
      cluster: main
      manifest:
        apiVersion: v1
        kind: Pod
        metadata: {name: caller, labels: {app: caller}}
        spec:
          containers:
            - name: caller
              image: ${images.shell}
              command: [/bin/bash, -c]
              args:
                - |
                  answers() { (: </dev/tcp/kubernetes.default.svc/443) 2>/dev/null; }
                  until answers; do /bin/sleep 1; done
                  echo reached
                  while answers; do /bin/sleep 1; done
                  echo lost
                  until answers; do /bin/sleep 1; done
                  echo regained
                  /bin/sleep 3600
  - eventually: {cluster: main, log: {namespace: default, selector: app=caller, matches: reached, since: caller}}
  - never: {for: 10s, cluster: main, log: {namespace: default, selector: app=caller, matches: lost, since: caller}}
  - outage: main
  - name: the outage lasts
    run: {command: [sleep, "20"]}
  - restore: main
  - eventually: {cluster: main, log: {namespace: default, selector: app=caller, matches: regained, since: caller}}
