{{- if .Values.crds.install }}
{{- range .Files.Get "files/crds.yaml" | splitList "\n---\n" }}
{{- $crd := fromYaml . }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
