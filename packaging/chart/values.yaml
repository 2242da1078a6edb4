# If true, agents only probe and report, and nothing may cordon, evict or run a Rollout's steps.
watchOnly: false

image:
  repository: localhost/nodekeeper
  # If empty, the tag is the chart's appVersion.
  tag: ""
  # If set, the digest is used in place of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Where the API server is, for pods that cannot reach it by its Service.
apiServer:
  host: ""
  port: 443

# Where the pods serve their probes and metrics. Empty is every IPv4 address; for IPv6 use "[::]".
listenAddress: ""

# A ResourceQuota for the system priority classes, without which GKE starts no pod that has one.
priorityQuota: true

# Whether this is OpenShift, which assigns user ids and wants an SCC for the agent: true, false or auto.
openshift: auto

crds:
  # The CRDs are upgraded with the chart, and stay when it is uninstalled, with every Rollout.
  install: true

# Credentials and a CA for pulling packages' images. Both objects are in the chart's namespace.
sources:
  # An image pull secret, with the key .dockerconfigjson.
  pullSecret: ""
  # A ConfigMap with the key ca.crt.
  caConfigMap: ""

agent:
  # Keys of the agent's config file, such as health.expect or repair.enabled.
  config: {}
  # Environment variables, written as on a container. Steps inherit them.
  env: []
  # The Secrets in the chart's namespace that a package's `secretEnv` may name. Every agent can read them.
  secrets: []
  # The port for probes and metrics, on the host's network.
  port: 9847
  nodeSelector: {}
  # If empty, the agent keeps off Fargate and virtual-kubelet nodes.
  affinity: {}
  # A taint may be waiting for the agent's own condition, so by default none keeps the agent out.
  tolerateAllTaints: true
  # The chart always adds tolerations for the cordon, nvidia.com/gpu, the lifecycle taints and our own.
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
  # Set this in a cluster whose maintenance may break the pod network.
  hostNetwork: false
  # Taint nodes whose hardware is not ready, up to this many: 3, or 10%.
  taintUnready: ""
  # Grant no repair while more nodes than this want one. Empty is 5%, and at least 2.
  repairLimit: ""
  # Let no more hosts than this drain themselves in Slurm for a fault. Empty is half of them.
  slurmDrainLimit: ""
  # A taint key to lift once a node is ready and its Rollouts are done.
  startupTaint: ""
  # Power-cycle a node that never returns from its reboot. It is off while `nodes` is empty.
  power:
    maxPerHour: 2
    # The least that a node must have been silent, such as 1h. Set it above your slowest boot.
    minSilence: null
    # By name, as in the file of --power-config.
    nodes: {}
    # A Secret in the chart's namespace with passwords and certificates. Its keys are files in /secrets.
    secret: ""
  # FlowSchemas that keep the controller's requests out of the API server's queue for the agents.
  flowSchemas: true
  extraArgs: []
  nodeSelector: {}
  # If empty, the replicas are spread over nodes.
  affinity: {}
  tolerations: []
  priorityClassName: system-cluster-critical
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  podAnnotations: {}

# Who gets the roles nodekeeper-viewer and nodekeeper-on-call. Each entry is a subject, as in a
# ClusterRoleBinding: {kind: Group, name: gpu-on-call}.
access:
  viewers: []
  onCall: []

monitoring:
  # The PodMonitor and the alerts need the Prometheus operator's CRDs.
  podMonitor: false
  alerts: false
  # Where you have published docs/runbook.md. Each alert links to its own heading there.
  runbookUrl: ""
  # A ConfigMap that Grafana's sidecar picks up.
  dashboard: false
  # Labels for the PodMonitor, the alerts and the dashboard.
  labels: {}
