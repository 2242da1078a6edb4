# The rights that the agent and the controller need. Bind each role to the identity that runs it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekeeper-agent
rules:
- {apiGroups: [nodekeeper.dev], resources: [nodestates], verbs: [get, list, watch, create]}
- {apiGroups: [nodekeeper.dev], resources: [nodestates/status], verbs: [update]}
- {apiGroups: [""], resources: [nodes], verbs: [get]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekeeper-controller
rules:
- {apiGroups: [nodekeeper.dev], resources: [rollouts], verbs: [list, watch]}
- {apiGroups: [nodekeeper.dev], resources: [rollouts/status], verbs: [update]}
- {apiGroups: [nodekeeper.dev], resources: [nodestates], verbs: [list, watch, update, delete]}
- {apiGroups: [nodekeeper.dev], resources: [slotledgers], verbs: [list, watch, create, update]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, patch, update]}
