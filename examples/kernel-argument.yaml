# Adds one argument to the kernel's command line, with GRUB on Debian or Ubuntu. A node that has
# already booted with it is not rebooted.
apiVersion: nodekeeper.dev/v1alpha1
kind: Rollout
metadata:
  name: iommu-passthrough
spec:
  budget: {count: 1}
  packages:
  - name: iommu-passthrough
    version: "1"
    env:
      ARGUMENT: iommu=pt
      FILE: /etc/default/grub.d/90-nodekeeper-iommu.cfg
    interrupt: {type: reboot}
    needed: |
      if xargs -n 1 </proc/cmdline | grep -qxF "$ARGUMENT"; then exit 1; fi
    stages:
      prepare:
        check: command -v update-grub
      config:
        run: |
          mkdir -p /etc/default/grub.d
          echo "GRUB_CMDLINE_LINUX=\"\$GRUB_CMDLINE_LINUX $ARGUMENT\"" >"$FILE"
          update-grub
        check: grep -qF "$ARGUMENT" /boot/grub/grub.cfg
      postInterrupt:
        check: xargs -n 1 </proc/cmdline | grep -qxF "$ARGUMENT"
      uninstall:
        run: |
          rm -f "$FILE"
          update-grub
        check: test ! -e "$FILE"
