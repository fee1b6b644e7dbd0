{{- if not .Values.results.existingClaim }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "byzmarina.resultsClaim" . }}
  labels: {{- include "byzmarina.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .Values.results.accessMode }}]
  {{- with .Values.results.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.results.size }}}
{{- end }}
{{- if .Values.results.reader }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "byzmarina.name" . }}-reader
  labels:
    {{- include "byzmarina.labels" . | nindent 4 }}
    app.kubernetes.io/component: reader
spec:
  {{- include "byzmarina.podSecurity" . | nindent 2 }}
  nodeSelector: {{ toJson .Values.server.nodeSelector }}
  tolerations: {{ toJson .Values.server.tolerations }}
  containers:
    - name: reader
      {{- include "byzmarina.image" . | nindent 6 }}
      command: [sleep, infinity]
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {cpu: 1, memory: 256Mi}
      volumeMounts:
        - {name: results, mountPath: /results, readOnly: true}
  volumes: {{- include "byzmarina.resultsVolume" . | nindent 4 }}
{{- end }}
