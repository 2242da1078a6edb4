# Limits that all maintenance shares: Rollouts, repairs and requested reboots.
apiVersion: nodekeeper.dev/v1alpha1
kind: Budget
metadata:
  name: fleet
spec:
  domains:
  - {label: rack, maxSlots: 2}
  # How a node is drained for a repair or a requested reboot. A Rollout has its own `drain`.
  drain:
    evictEmptyDir: true
