{{- $controller := .Values.controller }}
{{- $power := include "nodekeeper.powerConfig" . }}
{{- $annotations := $controller.podAnnotations }}
{{- if $power }}
{{- if .Values.watchOnly }}
{{- fail "watchOnly power-cycles no node: unset controller.power.nodes" }}
{{- end }}
{{- /* The controller reads the file once, so a change must replace its pods. */}}
{{- $annotations = merge (dict "checksum/power" (sha256sum $power)) ($annotations | default dict) }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodekeeper-power
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodekeeper.labels" . | nindent 4 }}
data:
  power.yaml: {{ quote $power }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodekeeper-controller
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "nodekeeper.labels" . | nindent 4 }}
spec:
  replicas: {{ $controller.replicas }}
  selector:
    matchLabels: {{- include "nodekeeper.selector" "controller" | nindent 6 }}
  # With a host port, a new pod may have nowhere to go until an old one has left.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {{- include "nodekeeper.selector" "controller" | nindent 8 }}
      annotations: {{ toJson $annotations }}
    spec:
      serviceAccountName: nodekeeper-controller
      priorityClassName: {{ $controller.priorityClassName | quote }}
      {{- include "nodekeeper.placement" . | nindent 6 }}
      {{- if $controller.affinity }}
      affinity: {{ toJson $controller.affinity }}
      {{- else }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "nodekeeper.selector" "controller" | nindent 18 }}
      {{- end }}
      containers:
      - name: controller
        {{- include "nodekeeper.image" . | nindent 8 }}
        args:
        - controller
        - "--listen={{ .Values.listenAddress }}:{{ $controller.port }}"
        {{- if .Values.watchOnly }}
        - --watch-only
        {{- if or $controller.taintUnready $controller.startupTaint }}
        {{- fail "watchOnly has no right to taint nodes: unset controller.taintUnready and controller.startupTaint" }}
        {{- end }}
        {{- end }}
        {{- with $controller.taintUnready }}
        - --taint-unready={{ . }}
        {{- end }}
        {{- with $controller.repairLimit }}
        - --repair-limit={{ . }}
        {{- end }}
        {{- with $controller.slurmDrainLimit }}
        - --slurm-drain-limit={{ . }}
        {{- end }}
        {{- with $controller.startupTaint }}
        - {{ print "--startup-taint=" . | quote }}
        {{- end }}
        {{- if $power }}
        - --power-config=/etc/nodekeeper-power/power.yaml
        {{- end }}
        {{- range $controller.extraArgs }}
        - {{ quote . }}
        {{- end }}
        env: {{- include "nodekeeper.env" (list . "POD_NAME" "metadata.name") | nindent 8 }}
        - name: NODE_NAME
          valueFrom: {fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}}
        ports:
        - {name: metrics, containerPort: {{ $controller.port }}}
        {{- include "nodekeeper.probes" . | nindent 8 }}
        resources: {{ toJson $controller.resources }}
        terminationMessagePolicy: FallbackToLogsOnError
        {{- include "nodekeeper.unprivileged" . | nindent 8 }}
      {{- if $power }}
        volumeMounts:
        - {name: power, mountPath: /etc/nodekeeper-power, readOnly: true}
        {{- if $controller.power.secret }}
        - {name: secrets, mountPath: /secrets, readOnly: true}
        {{- end }}
      volumes:
      - {name: power, configMap: {name: nodekeeper-power}}
      {{- with $controller.power.secret }}
      - {name: secrets, secret: {secretName: {{ quote . }}}}
      {{- end }}
      {{- end }}
