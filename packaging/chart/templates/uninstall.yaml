{{- define "nodekeeper.hook" -}}
labels: {{- include "nodekeeper.labels" . | nindent 2 }}
annotations:
  helm.sh/hook: pre-delete,post-delete
  helm.sh/hook-weight: "-1"
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodekeeper-uninstall
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nodekeeper.hook" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodekeeper-uninstall
  {{- include "nodekeeper.hook" . | nindent 2 }}
rules:
- {apiGroups: [nodekeeper.dev], resources: [rollouts, budgets], verbs: [list]}
- {apiGroups: [nodekeeper.dev], resources: [nodestates], verbs: [list, delete]}
- {apiGroups: [nodekeeper.dev], resources: [slotledgers], verbs: [list, create, update]}
- {apiGroups: [""], resources: [nodes], verbs: [list{{ if not .Values.watchOnly }}, patch{{ end }}]}
- {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodekeeper-uninstall
  {{- include "nodekeeper.hook" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodekeeper-uninstall}
subjects:
- {kind: ServiceAccount, name: nodekeeper-uninstall, namespace: {{ .Release.Namespace | quote }}}
{{- /* The post-delete hook runs once the agents and the controller have lost the right to put anything back. */}}
{{- range $hook, $arguments := dict "pre-delete" (list "--prepare") "post-delete" list }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: nodekeeper-{{ $hook }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "nodekeeper.labels" $ | nindent 4 }}
  annotations:
    helm.sh/hook: {{ $hook }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
spec:
  backoffLimit: {{ if $arguments }}0{{ else }}2{{ end }}
  template:
    metadata:
      labels: {{- include "nodekeeper.selector" "uninstall" | nindent 8 }}
    spec:
      serviceAccountName: nodekeeper-uninstall
      restartPolicy: Never
      {{- include "nodekeeper.placement" $ | nindent 6 }}
      containers:
      - name: uninstall
        {{- include "nodekeeper.image" $ | nindent 8 }}
        args: {{ concat (list "fleet" "uninstall") $arguments | toJson }}
        env: {{- include "nodekeeper.env" (list $ "POD_NAME" "metadata.name") | nindent 8 }}
        resources: {{ toJson $.Values.controller.resources }}
        terminationMessagePolicy: FallbackToLogsOnError
        {{- include "nodekeeper.unprivileged" $ | nindent 8 }}
{{- end }}
