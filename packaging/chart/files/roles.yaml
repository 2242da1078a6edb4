# The rights that each part needs. They grant nothing until they are bound.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekeeper-agent
rules:
- {apiGroups: [nodekeeper.dev], resources: [nodestates], verbs: [get, list, watch, create]}
- {apiGroups: [nodekeeper.dev], resources: [nodestates/status], verbs: [update]}
- {apiGroups: [nodekeeper.dev], resources: [nodeanswers/status, stepoutputs/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
# For the agent, and for a controller without --watch-only. It is bound in the namespace `default` alone,
# where Kubernetes keeps the Events of Nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekeeper-events
rules:
- {apiGroups: [""], resources: [events], verbs: [create]}
---
# All that a controller needs with --watch-only.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekeeper-watcher
rules:
- {apiGroups: [nodekeeper.dev], resources: [rollouts, rolloutrevisions, budgets, nodestates, slotledgers], verbs: [list, watch]}
- {apiGroups: [nodekeeper.dev], resources: [rollouts/status, budgets/status], verbs: [update]}
- {apiGroups: [nodekeeper.dev], resources: [nodestates], verbs: [delete]}
- {apiGroups: [nodekeeper.dev], resources: [nodestates/status], verbs: [patch]}
- {apiGroups: [nodekeeper.dev], resources: [fleetcommands, nodeanswers, stepoutputs], verbs: [list, watch, delete]}
- {apiGroups: [nodekeeper.dev], resources: [fleetcommands/status], verbs: [patch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [kured], verbs: [list, watch]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
- {apiGroups: [maintenance.nvidia.com], resources: [nodemaintenances], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
# What a controller also needs to hand out work, cordon and drain, and to carry out commands.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekeeper-controller
rules:
- {apiGroups: [nodekeeper.dev], resources: [nodestates], verbs: [get, create, update, patch]}
- {apiGroups: [nodekeeper.dev], resources: [rollouts], verbs: [get, patch]}
- {apiGroups: [nodekeeper.dev], resources: [nodeanswers, stepoutputs], verbs: [get, create]}
- {apiGroups: [nodekeeper.dev], resources: [slotledgers], verbs: [create, update]}
- {apiGroups: [nodekeeper.dev], resources: [rolloutrevisions], verbs: [get, create, patch, delete]}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
---
# For the controller, in its own namespace alone.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekeeper-leader
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodekeeper-controller], verbs: [get, patch, update]}
---
# For people who look at the fleet. It leaves out pods, whose specs are their owners' business.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekeeper-viewer
rules:
- {apiGroups: [nodekeeper.dev], resources: [rollouts, rolloutrevisions, budgets, nodestates, slotledgers, fleetcommands], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [kured], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodekeeper-controller], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
- {apiGroups: [maintenance.nvidia.com], resources: [nodemaintenances], verbs: [list, watch]}
---
# For people who steer it. Its only write is a FleetCommand, which the controller carries out.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekeeper-on-call
rules:
- {apiGroups: [nodekeeper.dev], resources: [rollouts, rolloutrevisions, budgets, nodestates, slotledgers, fleetcommands], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [kured], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodekeeper-controller], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
- {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch]}
- {apiGroups: [maintenance.nvidia.com], resources: [nodemaintenances], verbs: [list, watch]}
- {apiGroups: [nodekeeper.dev], resources: [fleetcommands], verbs: [create]}
- {apiGroups: [nodekeeper.dev], resources: [nodeanswers], verbs: [get]}
# What steps have printed, for `agent fleet logs`.
- {apiGroups: [nodekeeper.dev], resources: [stepoutputs], verbs: [get]}
# To name the pod that holds up a drain, and to count free GPUs.
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [list]}
