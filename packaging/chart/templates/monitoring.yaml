{{- define "nodekeeper.monitoring" -}}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "nodekeeper.labels" . | nindent 2 }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: nodekeeper
  {{- include "nodekeeper.monitoring" . | nindent 2 }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: nodekeeper}
  podMetricsEndpoints:
  - port: metrics
    relabelings:
    - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}

{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: nodekeeper
  {{- include "nodekeeper.monitoring" . | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "docs/runbook.md" (.Values.monitoring.runbookUrl | default "docs/runbook.md") | nindent 2 }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodekeeper-dashboard
  {{- include "nodekeeper.monitoring" . | nindent 2 }}
    {{- if not (hasKey .Values.monitoring.labels "grafana_dashboard") }}
    grafana_dashboard: "1"
    {{- end }}
data:
  nodekeeper.json: | {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
