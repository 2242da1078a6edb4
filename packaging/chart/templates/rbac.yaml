{{ .Files.Get "files/roles.yaml" }}

{{- range list "agent" "controller" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodekeeper-{{ . }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "nodekeeper.labels" $ | nindent 4 }}
{{- end }}

{{- /* Each entry is a role, the account that gets it, and its namespace if it is not cluster-wide. */}}
{{- $bindings := list
  (list "agent" "agent" "")
  (list "events" "agent" "default")
  (list "watcher" "controller" "")
  (list "leader" "controller" .Release.Namespace) }}
{{- if not .Values.watchOnly }}
{{- $bindings = append $bindings (list "controller" "controller" "") }}
{{- end }}
{{- range $bindings }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if index . 2 }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: nodekeeper-{{ index . 0 }}
  {{- with index . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "nodekeeper.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodekeeper-{{ index . 0 }}}
subjects:
- {kind: ServiceAccount, name: nodekeeper-{{ index . 1 }}, namespace: {{ quote $.Release.Namespace }}}
{{- if eq (index . 1) "agent" }}
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodekeeper:agents"}
{{- end }}
{{- if and (eq (index . 0) "events") (not $.Values.watchOnly) }}
- {kind: ServiceAccount, name: nodekeeper-controller, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
{{- end }}

{{- $access := .Values.access | default dict }}
{{- range $role, $subjects := dict "viewer" $access.viewers "on-call" $access.onCall }}
{{- if $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodekeeper-{{ $role }}
  labels: {{- include "nodekeeper.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodekeeper-{{ $role }}}
subjects: {{ toJson $subjects }}
{{- end }}
{{- end }}
