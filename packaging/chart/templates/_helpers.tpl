{{/*
Names are fixed. A cluster has one ledger, so a second release must clash with the first.

Server-side apply compares a fieldRef or a policy's matchConstraints as a whole, so their defaults are
written out. Otherwise the cluster would always differ from the chart.
*/}}

{{- define "nodekeeper.labels" -}}
app.kubernetes.io/name: nodekeeper
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* The labels of a component, given its name. A drain skips pods that have the first label. */}}
{{- define "nodekeeper.selector" -}}
app.kubernetes.io/name: nodekeeper
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "nodekeeper.image" -}}
{{- with .Values.image -}}
{{- $version := .digest | empty | ternary (print ":" (.tag | default $.Chart.AppVersion)) (print "@" .digest) -}}
image: {{ print .repository $version | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{/* Takes the root, the name of a variable, and the field of the pod that it is set to. */}}
{{- define "nodekeeper.env" -}}
{{- $root := index . 0 -}}
- name: {{ index . 1 }}
  valueFrom: {fieldRef: {apiVersion: v1, fieldPath: {{ index . 2 }}}}
{{- if $root.Values.apiServer.host }}
- {name: KUBERNETES_SERVICE_HOST, value: {{ $root.Values.apiServer.host | quote }}}
- {name: KUBERNETES_SERVICE_PORT, value: {{ $root.Values.apiServer.port | quote }}}
{{- end }}
{{- end }}

{{/* Both probes check only that the process answers. A faulty GPU must not stall an upgrade of the agent. */}}
{{- define "nodekeeper.probes" -}}
readinessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 5
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  timeoutSeconds: 10
  periodSeconds: 20
  failureThreshold: 6
{{- end }}

{{/* The controller's power config, or nothing if it lists no node. `--reuse-values` may leave the section out. */}}
{{- define "nodekeeper.powerConfig" -}}
{{- $power := .Values.controller.power | default dict -}}
{{- if $power.nodes }}{{ omit $power "secret" | toJson }}{{ end -}}
{{- end }}

{{/* Not empty on OpenShift. */}}
{{- define "nodekeeper.isOpenShift" -}}
{{- $isDetected := .Capabilities.APIVersions.Has "security.openshift.io/v1" -}}
{{- if kindIs "bool" .Values.openshift | ternary .Values.openshift $isDetected }}true{{ end -}}
{{- end }}

{{/* The RBAC rule that allows a SecurityContextConstraints, given its name. */}}
{{- define "nodekeeper.useConstraint" -}}
{apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ . }}], verbs: [use]}
{{- end }}

{{/* The security context of the pods that only talk to the API. */}}
{{- define "nodekeeper.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  {{- /* OpenShift assigns the ids, and refuses a pod that picks its own. */}}
  {{- if not (include "nodekeeper.isOpenShift" .) }}
  runAsUser: 65532
  runAsGroup: 65532
  {{- end }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* Where the controller and the hooks run. They must be able to start when every node is cordoned or tainted by us. */}}
{{- define "nodekeeper.placement" -}}
{{- with .Values.controller -}}
enableServiceLinks: false
hostNetwork: {{ .hostNetwork }}
imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
nodeSelector: {{ merge (deepCopy (.nodeSelector | default dict)) (dict "kubernetes.io/os" "linux") | toJson }}
tolerations:
{{- range .tolerations }}
- {{ toJson . }}
{{- end }}
{{- range list "node.kubernetes.io/unschedulable" "nvidia.com/gpu" "nodekeeper.dev/not-ready" .startupTaint | compact }}
- {key: {{ quote . }}, operator: Exists}
{{- end }}
{{- end }}
{{- end }}
