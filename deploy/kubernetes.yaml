# A watcher on each node, of the requests of all its pods. Put in your own image, then `kubectl apply -f` it.
apiVersion: v1
kind: Namespace
metadata:
  name: datool
  labels:
    # The node's pids and folders are allowed at no lower level.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata: {name: datool, namespace: datool}
data:
  watch.toml: |
    listen = "0.0.0.0:9747"
    dumps = "/var/lib/datool"
    pod = "*"
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: datool, namespace: datool}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: datool}
  template:
    metadata:
      labels: {app.kubernetes.io/name: datool}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9747"}
    spec:
      hostPID: true
      # It finds pods on the node itself, and never asks the API server.
      automountServiceAccountToken: false
      nodeSelector: {kubernetes.io/os: linux}
      # Time to remove the probes.
      terminationGracePeriodSeconds: 120
      containers:
        - name: datool
          image: localhost/datool:0.1.0
          env:
            # A dump says which host it is from.
            - name: DATOOL_HOST
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          ports:
            - {name: metrics, containerPort: 9747}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            # About 150 MB and up to 256 MB of rings, and as much again for each target with functions. It takes
            # twice that for a moment when one tracer replaces another.
            limits: {memory: 1Gi}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
            # The runtimes' own profiles forbid reading the processes of the node. Before Kubernetes 1.30, give the
            # pod the annotation `container.apparmor.security.beta.kubernetes.io/datool: unconfined` for the first.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
            capabilities:
              drop: [ALL]
              # The manual's page on fleets says what each is for, and where fewer will do.
              add: [SYS_ADMIN, SYS_PTRACE, DAC_READ_SEARCH, SYSLOG, SYS_NICE, SYS_RESOURCE]
          volumeMounts:
            - {name: config, mountPath: /etc/datool, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: pods, mountPath: /var/log/pods, readOnly: true}
            - {name: dumps, mountPath: /var/lib/datool}
      volumes:
        - name: config
          configMap: {name: datool}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: pods
          hostPath: {path: /var/log/pods, type: Directory}
        - name: dumps
          hostPath: {path: /var/lib/datool, type: DirectoryOrCreate}
