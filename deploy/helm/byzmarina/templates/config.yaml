apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "byzmarina.name" . }}-config-{{ include "byzmarina.generation" . }}
  labels: {{- include "byzmarina.labels" . | nindent 4 }}
data:
  {{- if .Values.sweep.file }}
  sweep.toml: {{ toJson .Values.sweep.file }}
  {{- else }}
  run.toml: |
    {{- range $key, $value := include "byzmarina.config" . | fromJson }}
    {{ $key }} = {{ include "byzmarina.toml" $value }}
    {{- end }}
  {{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "byzmarina.name" . }}-code-{{ include "byzmarina.generation" . }}
  labels: {{- include "byzmarina.labels" . | nindent 4 }}
data: {{ toJson .Values.code }}
