apiVersion: v1
kind: ConfigMap
metadata: {name: greeting}
data: {text: hello}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: greeter}
spec:
  selector: {matchLabels: {app: greeter}}
  template:
    metadata: {labels: {app: greeter}}
    spec:
      containers:
        - name: greeter
          image: "${images.shell}"
          # The image has no `sleep`, so the loop waits for input that never comes.
          stdin: true
          args:
            - -c
            - |
              text=$(</config/text)
              while :; do
                if ${reload}; then text=$(</config/text); fi
                echo "greeting: $text"
                read -rt 1
              done
          volumeMounts: [{name: config, mountPath: /config}]
      volumes: [{name: config, configMap: {name: greeting}}]
