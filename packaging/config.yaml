# nodekeeper's settings. Every key is optional; the values shown are the defaults or examples.

# nodeName: gpu-07                      # default: $NODE_NAME, else the host name
# stateDir: /var/lib/nodekeeper
# socket: /run/nodekeeper/agent.sock
# listen: 127.0.0.1:9847                # /healthz, /readyz and /metrics; default: off

# health:
#   interval: 30s
#   timeout: 20s
#   settleAfterBoot: 5m
#   expect:                             # each is a minimum; default: nothing
#     gpus: 8
#     rdmaPorts: 8
#     rdmaRateGbps: 400
#     nics: [eth0]
#   ignore: {devices: [mlx5_9], checks: [gpu.persistence]}
#   severity: {gpu.pcie_width: fatal}

# maintenance:
#   enabled: true                       # false: only watch
#   rebootCommand: [systemctl, reboot]
#   serviceCommand: [systemctl, restart]
#   rebootRetryAfter: 10m
#   verifyTimeout: 10m
#   driftInterval: 1h
#   sources: {authFile: /etc/nodekeeper/auth.json, caFile: /etc/nodekeeper/ca.crt, maxSizeMiB: 20480}

# kubernetes:                           # default: this node stands alone
#   kubeconfig: /etc/nodekeeper/kubeconfig
#   heartbeat: 5m

# fleetLock:                            # in place of kubernetes: take slots from a lock server
#   url: https://locks.example/
#   group: default

# slurm: {}                             # drain and resume this node with scontrol

# rebootRequired:                       # default: off
#   sentinel: /var/run/reboot-required

# repair:
#   enabled: false
#   maxRepairs: 2
#   within: 72h

# selfTest:                             # each automatic use is off by default
#   afterRepair: true
#   every: 7d                           # only on a node that is idle anyway
#   commands:
#   - {name: dcgm, command: [dcgmi, diag, -r, "2", -j], format: dcgm}
