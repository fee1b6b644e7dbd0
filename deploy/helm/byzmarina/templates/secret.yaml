{{- if not (or .Values.credentials.existingSecret .Values.sweep.file) }}
{{- $name := include "byzmarina.name" . }}
{{- /* An upgrade keeps what is there, and adds tokens for new slots. */}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- if not (hasKey $data "tls.crt") }}
  {{- $authority := genCA "byzmarina authority" 3650 }}
  {{- $names := list $name (print $name "." .Release.Namespace) (print $name "." .Release.Namespace ".svc") }}
  {{- $server := genSignedCert $name nil $names 3650 $authority }}
  {{- $_ := set $data "ca.crt" (b64enc $authority.Cert) }}
  {{- $_ = set $data "tls.crt" (b64enc $server.Cert) }}
  {{- $_ = set $data "tls.key" (b64enc $server.Key) }}
{{- end }}
{{- range until (int (include "byzmarina.config" . | fromJson).cluster.workers) }}
  {{- $key := printf "slot-%d.token" . }}
  {{- $_ := set $data $key (get $data $key | default (randAlphaNum 48 | b64enc)) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "byzmarina.labels" . | nindent 4 }}
data: {{- toYaml $data | nindent 2 }}
{{- end }}
