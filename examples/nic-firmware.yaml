# Flashes ConnectX cards: one node, then two, then four, with a day after each batch.
# Put the vendor's image in the package's folder as firmware.bin, and set its version and PSID here.
# In a cluster, push the folder as an image, and name that in place of the path.
apiVersion: nodekeeper.dev/v1alpha1
kind: Rollout
metadata:
  name: nic-firmware
spec:
  budget: {count: 4}
  strategy: {type: exponential, soak: 1d}
  packages:
  - name: nic-firmware
    version: "28.43.1014"
    source: {path: nic-firmware}
    env:
      PSID: MT_0000000838
