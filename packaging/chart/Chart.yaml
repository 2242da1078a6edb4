apiVersion: v2
name: nodekeeper
description: Hardware readiness and reboot-safe maintenance for GPU nodes
version: 0.1.0
appVersion: 0.1.0
# The admission policy needs tokens that carry their node's name.
kubeVersion: ">= 1.30.0-0"
