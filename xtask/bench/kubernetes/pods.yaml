# Two servers on the same port, one of them with a CPU limit.
apiVersion: v1
kind: Pod
metadata: {name: limited}
spec:
  automountServiceAccountToken: false
  containers:
    - name: server
      image: localhost/server:1
      args: [loop, "0.0.0.0:8080"]
      resources: {limits: {cpu: 100m}}
---
apiVersion: v1
kind: Pod
metadata: {name: free}
spec:
  automountServiceAccountToken: false
  containers:
    - name: server
      image: localhost/server:1
      args: [loop, "0.0.0.0:8080"]
