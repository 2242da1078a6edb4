# Upgrades the playground's made-up driver. A version with "broken" in it does not load.
apiVersion: nodekeeper.dev/v1alpha1
kind: Rollout
metadata:
  name: driver
spec:
  nodeSelector:
    matchLabels: {pool: h100}
  budget: {count: 4}
  canary:
    nodeSelector:
      matchLabels: {canary: "true"}
  drain:
    # The training pods have an emptyDir for /dev/shm. Without this, a drain waits for them to end.
    evictEmptyDir: true
  packages:
  - name: driver
    version: "580.65.06"
    attempts: 1
    interrupt: {type: reboot}
    needed: pretend driver-differs
    stages:
      prepare:
        run: pretend download
      apply:
        run: pretend install-driver
      postInterrupt:
        check: pretend check-driver
