{{/*
The run's settings, as JSON. The numbers of slots and attackers are always written out, because
the Jobs' sizes follow them.
*/}}
{{- define "byzmarina.config" -}}
{{- $given := deepCopy .Values.config -}}
{{- $config := dict "cluster" (dict "workers" 5 "join_timeout" 300 "linger" 60) -}}
{{- $task := pick ($given.task | default dict) "name" "data" "worker_data" -}}
{{- if not (or $task .Values.privateData.existingClaim) -}}
  {{- $_ := set $config "seed" 0 -}}
  {{- $_ = set $config "task" (dict "data" "breast-cancer" "normalize" true) -}}
  {{- $_ = set $config "attack" (dict "name" "alie") -}}
{{- end -}}
{{- $config = mergeOverwrite $config (dict "code" "/code") $given -}}

{{- $slots := int $config.cluster.workers -}}
{{- $tolerated := min (max 1 (div $slots 5)) (div (sub $slots 1) 2) -}}
{{- $attackers := 0 -}}
{{- if ne (dig "attack" "name" "none" $config) "none" -}}
  {{- $attackers = dig "attack" "count" (max 1 (dig "cluster" "byzantine" $tolerated $config)) $config | int -}}
{{- end -}}
{{- if ge $attackers $slots -}}
  {{- fail (printf "config.attack.count = %d must be below config.cluster.workers = %d" $attackers $slots) -}}
{{- end -}}
{{- $ports := dict "port" 50051 "metrics_port" 9464 "health_port" 50052 -}}
{{- $config = mergeOverwrite $config (dict "cluster" $ports "attack" (dict "count" $attackers)) -}}

{{- with .Values.privateData -}}
  {{- if ne (empty .existingClaim) (empty .file) -}}
    {{- fail "privateData needs both existingClaim and file" -}}
  {{- else if .file -}}
    {{- $config = mergeOverwrite $config (dict "task" (dict "worker_data" (print "/private/" .file))) -}}
  {{- end -}}
{{- end -}}
{{- toJson $config -}}
{{- end }}

{{/*
A value as TOML. Helm's own toToml writes every number from a values file as a float. Its --set
leaves 0.5 as text, so such text becomes a number again, unless it is in a list.
*/}}
{{- define "byzmarina.toml" -}}
{{- if kindIs "map" . -}}
  {{- $entries := list -}}
  {{- range $key, $value := . -}}
    {{- if not (kindIs "invalid" $value) -}}
      {{- $entries = append $entries (print (toJson $key) " = " (include "byzmarina.toml" $value)) -}}
    {{- end -}}
  {{- end -}}
  {{- printf "{%s}" (join ", " $entries) -}}
{{- else if kindIs "slice" . -}}
  {{- $items := list -}}
  {{- range . -}}
    {{- $items = append $items (ternary (toJson .) (include "byzmarina.toml" .) (kindIs "string" .)) -}}
  {{- end -}}
  {{- printf "[%s]" (join ", " $items) -}}
{{- else if and (kindIs "string" .) (regexMatch `^-?(0|[1-9]\d*)(\.\d+|(\.\d+)?[eE][-+]?\d+)$` (toString .)) -}}
  {{- . -}}
{{- else -}}
  {{- toJson . -}}
{{- end -}}
{{- end }}
