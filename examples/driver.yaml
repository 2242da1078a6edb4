# Changes the NVIDIA driver on Debian or Ubuntu, and reboots once for it and a module setting.
# Keep this one Rollout for the driver, and edit `version` for each upgrade.
# See what it would do with: agent apply -f examples/driver.yaml --dry-run
apiVersion: nodekeeper.dev/v1alpha1
kind: Rollout
metadata:
  name: driver
spec:
  nodeSelector:
    matchLabels: {pool: h100}
  budget: {count: 1}
  # In a cluster, two healthy nodes go first. The rest wait for: agent fleet promote driver
  canary: {count: 2}
  packages:
  - name: driver
    version: "580.65.06"
    env:
      DEBIAN_FRONTEND: noninteractive
    timeout: 30m
    interrupt: {type: reboot}
    needed: |
      [ "$(cat /sys/module/nvidia/version 2>/dev/null)" != "$NODEKEEPER_VERSION" ]
    stages:
      prepare:
        run: |
          apt-get update
          apt-get install --yes --download-only "nvidia-open=$NODEKEEPER_VERSION-*"
      apply:
        run: apt-get install --yes --allow-downgrades "nvidia-open=$NODEKEEPER_VERSION-*"
        check: test "$(modinfo --field version nvidia)" = "$NODEKEEPER_VERSION"
      postInterrupt:
        check: test "$(cat /sys/module/nvidia/version)" = "$NODEKEEPER_VERSION"
      # This removes the GPU, so apply it with `verify: checks`.
      uninstall:
        run: apt-get purge --yes --autoremove nvidia-open
        check: "! modinfo nvidia"
  - name: driver-options
    version: "1"
    config:
      nvidia-options.conf: |
        options nvidia NVreg_EnableStreamMemOPs=1
    interrupt: {type: reboot}
    stages:
      config:
        run: install -m 644 "$NODEKEEPER_CONFIG_DIR/nvidia-options.conf" /etc/modprobe.d/
        check: cmp "$NODEKEEPER_CONFIG_DIR/nvidia-options.conf" /etc/modprobe.d/nvidia-options.conf
      uninstall:
        run: rm -f /etc/modprobe.d/nvidia-options.conf
        check: test ! -e /etc/modprobe.d/nvidia-options.conf
