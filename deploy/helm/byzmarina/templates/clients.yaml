{{- if not .Values.sweep.file }}
{{- $config := include "byzmarina.config" . | fromJson }}
{{- $honest := sub $config.cluster.workers $config.attack.count }}
{{- $workers := dict "role" "worker" "first" 0 "count" $honest }}
{{- $attackers := dict "role" "attacker" "first" $honest "count" $config.attack.count }}
{{- range list $workers $attackers }}
{{- if .count }}
{{- $this := dict "root" $ "role" .role "party" $.Values.workers }}
{{- $first := int .first }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "byzmarina.jobMetadata" $this | nindent 2 }}
spec:
  completionMode: Indexed
  completions: {{ int .count }}
  parallelism: {{ int .count }}
  # One slot that keeps failing must not take the others with it.
  backoffLimitPerIndex: {{ int $.Values.workers.retries }}
  {{- include "byzmarina.failurePolicy" "FailIndex" | nindent 2 }}
  template:
    metadata:
      labels: {{- include "byzmarina.podLabels" $this | nindent 8 }}
    spec:
      {{- include "byzmarina.placement" $this | nindent 6 }}
      containers:
        - {{ include "byzmarina.container" $this | indent 10 | trim }}
          args:
            - {{ .role }}
            - /config/run.toml
            - --server={{ include "byzmarina.name" $ }}:50051
            - --slot=$(INDEX)
            - --slot-offset={{ $first }}
            - --credentials=/credentials
            - --state=/state
            - --threads=$(CORES)
          # A Job's Pods all have the same volumes; each container mounts only its own folder.
          volumeMounts:
            {{- include "byzmarina.sharedMounts" $ | nindent 12 }}
            - {name: credentials, mountPath: /credentials, subPathExpr: $(INDEX), readOnly: true}
            - {name: state, mountPath: /state, subPathExpr: {{ .role }}-$(INDEX)}
            {{- if $.Values.privateData.existingClaim }}
            - {name: private, mountPath: /private, subPathExpr: {{ .role }}-$(INDEX), readOnly: true}
            {{- end }}
      volumes:
        {{- include "byzmarina.sharedVolumes" $ | nindent 8 }}
        - name: credentials
          secret:
            secretName: {{ include "byzmarina.secret" $ | quote }}
            defaultMode: 0440
            items:
              {{- range until (int .count) }}
              - {key: slot-{{ add $first . }}.token, path: {{ . }}/token}
              - {key: ca.crt, path: {{ . }}/ca.crt}
              {{- end }}
        - name: state
          {{- with $.Values.state.existingClaim }}
          persistentVolumeClaim: {claimName: {{ quote . }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        {{- with $.Values.privateData.existingClaim }}
        - name: private
          persistentVolumeClaim: {claimName: {{ quote . }}, readOnly: true}
        {{- end }}
{{- end }}
{{- end }}
{{- end }}
