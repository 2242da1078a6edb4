# True only probes and reports. Nothing then has the right to cordon, evict or run a Rollout's steps.
watchOnly: false

image:
  repository: localhost/nodekeeper
  # Empty is the chart's appVersion.
  tag: ""
  # If set, it is used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Where the API server is, for pods that cannot reach it by its Service.
apiServer:
  host: ""
  port: 443

# Where the pods serve their probes and metrics. Empty is every IPv4 address; for IPv6 use "[::]".
listenAddress: ""

crds:
  # They are upgraded with the chart, and stay when it is uninstalled, with every Rollout.
  install: true

# For the images that packages come from. Both are in the chart's namespace.
sources:
  # An image pull secret.
  pullSecret: ""
  # A ConfigMap with the key ca.crt.
  caConfigMap: ""

agent:
  # Keys of the agent's config file, such as health.expect.
  config: {}
  # As on a container. Steps inherit these.
  env: []
  # On the host's network.
  port: 9847
  nodeSelector: {}
  affinity: {}
  # The cordon, nvidia.com/gpu, the lifecycle taints and our own are added after these.
  tolerations: []
  priorityClassName: system-node-critical
  # How many pods an upgrade of the chart replaces at a time. It disturbs no running step.
  maxUnavailable: 10%
  # There is no limit by default, since the driver decides what its library takes.
  resources:
    requests: {cpu: 10m, memory: 64Mi}
  podAnnotations: {}

controller:
  replicas: 2
  port: 9848
  # For a cluster whose maintenance may break the pod network.
  hostNetwork: false
  # Taint nodes whose hardware is not ready, up to this many: 3, or 10%.
  taintUnready: ""
  # Grant no repair while more nodes than this want one. Empty is 5%, and at least 2.
  repairLimit: ""
  # A taint key to lift once a node is ready and its Rollouts are done.
  startupTaint: ""
  extraArgs: []
  nodeSelector: {}
  # Empty spreads the replicas over nodes.
  affinity: {}
  tolerations: []
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  podAnnotations: {}

monitoring:
  # These two need the Prometheus operator's CRDs.
  podMonitor: false
  alerts: false
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
  # Added to all three.
  labels: {}
