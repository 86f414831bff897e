apiVersion: v1
kind: Pod
metadata: {name: "${name}", labels: {app: "${name}"}}
spec:
  containers:
    - {name: shell, image: "${images.shell}", stdin: true, args: [-c, "echo ${greeting}; read -r"]}
