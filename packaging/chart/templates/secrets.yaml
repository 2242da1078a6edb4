{{- /* With no names there must be no rule, since an empty `resourceNames` would allow every Secret. */}}
{{- if and .Values.agent.secrets (not .Values.watchOnly) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodekeeper-agent-secrets
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodekeeper.labels" . | nindent 4 }}
rules:
- {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson .Values.agent.secrets }}, verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodekeeper-agent-secrets
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodekeeper.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodekeeper-agent-secrets}
subjects:
- {kind: ServiceAccount, name: nodekeeper-agent, namespace: {{ .Release.Namespace | quote }}}
- {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "nodekeeper:agents"}
{{- end }}
