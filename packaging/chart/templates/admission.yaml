{{- $account := printf "system:serviceaccount:%s:nodekeeper-" .Release.Namespace }}
{{- $isAgent := printf "request.userInfo.username == '%sagent' || 'nodekeeper:agents' in request.userInfo.groups" $account }}
# RBAC cannot limit an agent to its own node, so this policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodekeeper-own-node
  labels: {{- include "nodekeeper.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - {apiGroups: [""], apiVersions: ["*"], operations: ["*"], resources: [nodes, nodes/status, events], scope: "*"}
    - {apiGroups: [nodekeeper.dev], apiVersions: ["*"], operations: ["*"], resources: [nodestates, nodestates/status, nodeanswers/status, stepoutputs/status], scope: "*"}
  matchConditions:
  - name: an-agent
    expression: {{ quote $isAgent }}
  variables:
  - name: node
    expression: >-
      request.userInfo.username.startsWith('nodekeeper:agent:')
      ? request.userInfo.username.substring(size('nodekeeper:agent:'))
      : request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][0].orValue('')
  - name: kind
    expression: request.resource.resource
  - name: new
    expression: dyn(object)
  - name: isStatus
    expression: request.?subResource.orValue('') == 'status'
  validations:
  - message: an agent's credential must name its node
    reason: Forbidden
    expression: variables.node != ''
  - message: an agent may write only about its own node
    reason: Forbidden
    expression: >-
      variables.kind == 'events'
      ? variables.new.involvedObject.kind == 'Node' && variables.new.involvedObject.name == variables.node
      : variables.kind in ['nodeanswers', 'stepoutputs']
      ? request.name.substring(request.name.indexOf('.') + 1) == variables.node
      : request.name == variables.node
  - message: an agent may change only a status
    reason: Forbidden
    expression: variables.isStatus || (request.operation == 'CREATE' && variables.kind != 'nodes')
  - message: an agent may create only an empty NodeState
    reason: Forbidden
    expression: >-
      variables.kind != 'nodestates' || request.operation != 'CREATE' ||
      (variables.new.spec.all(key, variables.new.spec[key] in [dyn(0), dyn(''), dyn([])]) &&
       !variables.new.metadata.exists(key, key in ['labels', 'annotations', 'finalizers', 'ownerReferences']))
---
# A write to a Node's status may also carry its labels, its capacity and its Ready condition.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodekeeper-own-condition
  labels: {{- include "nodekeeper.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - {apiGroups: [""], apiVersions: ["*"], operations: [UPDATE], resources: [nodes/status], scope: "*"}
  matchConditions:
  - name: an-agent-or-the-controller
    expression: {{ printf "%s || request.userInfo.username == '%scontroller'" $isAgent $account | quote }}
  variables:
  - name: versions
    expression: "[dyn(object), dyn(oldObject)]"
  - name: metadata
    expression: variables.versions.map(it, it.metadata)
  - name: status
    expression: variables.versions.map(it, it.status)
  - name: others
    expression: >-
      variables.status.map(it, it.?conditions.orValue([]).filter(c, c.type != 'nodekeeper.dev/HardwareReady'))
  validations:
  - message: nodekeeper may not change a Node's labels or other metadata through its status
    reason: Forbidden
    expression: >-
      variables.metadata.all(version, version.all(key,
        key == 'managedFields' || variables.metadata[0][?key] == variables.metadata[1][?key]))
  - message: nodekeeper may change only its own condition in a Node's status
    reason: Forbidden
    expression: >-
      variables.status.all(version, version.all(key,
        key == 'conditions' || variables.status[0][?key] == variables.status[1][?key])) &&
      size(variables.others[0]) == size(variables.others[1]) &&
      variables.others[1].all(it, it in variables.others[0])
---
# The record of who ran a command is only as good as this policy.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodekeeper-own-name
  labels: {{- include "nodekeeper.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - {apiGroups: [nodekeeper.dev], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [fleetcommands], scope: "*"}
  validations:
  - message: spec.by must be the name that the API server knows you by
    reason: Forbidden
    expression: request.operation != 'CREATE' || dyn(object).spec.by == request.userInfo.username
  - message: a command cannot be edited
    reason: Forbidden
    expression: request.operation != 'UPDATE' || dyn(object).spec == dyn(oldObject).spec
  # With an owner that does not exist, the garbage collector would delete the record.
  - message: a command may have no owner or finalizer
    reason: Forbidden
    expression: >-
      request.operation != 'CREATE' ||
      !dyn(object).metadata.exists(key, key in ['finalizers', 'ownerReferences'])
---
# The controller marks the report of a silent agent. It must not be able to forge one.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodekeeper-only-silence
  labels: {{- include "nodekeeper.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
    - {apiGroups: [nodekeeper.dev], apiVersions: ["*"], operations: [UPDATE], resources: [nodestates/status], scope: "*"}
  matchConditions:
  - name: the-controller
    expression: {{ printf "request.userInfo.username == '%scontroller'" $account | quote }}
  variables:
  - name: status
    expression: "[dyn(object), dyn(oldObject)].map(it, it.status)"
  validations:
  - message: the controller may only mark a NodeState's status as silent
    reason: Forbidden
    expression: >-
      variables.status.all(version, version.all(key,
        key == 'silence' || variables.status[0][?key] == variables.status[1][?key]))
{{- range list "own-node" "own-condition" "own-name" "only-silence" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodekeeper-{{ . }}
  labels: {{- include "nodekeeper.labels" $ | nindent 4 }}
spec:
  policyName: nodekeeper-{{ . }}
  validationActions: [Deny]
{{- end }}
