{{/* The prefix of every name, short enough for a Job's suffixes. Also the server's DNS name. */}}
{{- define "byzmarina.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- if not (hasPrefix "byzmarina" $name) }}{{ $name = print "byzmarina-" $name }}{{ end -}}
{{- if gt (len $name) 39 }}{{ $name = print (trunc 32 $name) "-" (sha256sum $name | trunc 6) }}{{ end -}}
{{- $name -}}
{{- end }}

{{- define "byzmarina.labels" -}}
app.kubernetes.io/name: byzmarina
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "byzmarina.secret" -}}
{{ .Values.credentials.existingSecret | default (include "byzmarina.name" .) }}
{{- end }}

{{- define "byzmarina.resultsClaim" -}}
{{ .Values.results.existingClaim | default (print (include "byzmarina.name" .) "-results") }}
{{- end }}

{{/* The run's folder on the results volume. */}}
{{- define "byzmarina.run" -}}
{{- $inputs := list .Values.config .Values.code .Values.data .Values.privateData .Values.sweep.file -}}
{{ .Values.run | default (print "run-" (toJson $inputs | sha256sum | trunc 8)) }}
{{- end }}

{{/*
A Job's Pods cannot be changed, so an upgrade that concerns them replaces all the Jobs by others
with a new name. This hash ends each name, and leads the new workers to the new server alone.
*/}}
{{- define "byzmarina.generation" -}}
{{- $values := omit .Values "results" "networkPolicy" "serviceMonitor" -}}
{{- list $values .Values.results.existingClaim .Chart.Version | toJson | sha256sum | trunc 8 -}}
{{- end }}
