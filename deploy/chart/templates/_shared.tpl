{{/* Each of these takes the root and a role: primary, replica or snapshots. */}}

{{- define "fanin.labels" -}}
app.kubernetes.io/name: fanin
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "fanin.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels: {{- include "fanin.labels" . | nindent 2 }}
{{- end }}

{{- define "fanin.claim" -}}
{{ (get (first .).Values (last .)).volume.claim | default (printf "%s-%s" (first .).Release.Name (last .)) }}
{{- end }}

{{/* This takes a volume's values. */}}

{{- define "fanin.storage" -}}
accessModes: [ReadWriteOnce]
resources:
  requests: {storage: {{ .size | quote }}}
{{- with .storageClass }}
storageClassName: {{ quote . }}
{{- end }}
{{- end }}

{{/* The rest take the root. */}}

{{- define "fanin.primaryUrl" -}}
http{{ if .Values.tls.secret }}s{{ end }}://{{ .Release.Name }}-primary.{{ .Release.Namespace }}.svc:8000
{{- end }}

{{- define "fanin.pod" -}}
enableServiceLinks: false # a Service named fanin would set FANIN_PORT to tcp://...
automountServiceAccountToken: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "fanin.container" -}}
image: {{ required "set image to where you pushed Fanin's image" .Values.image | quote }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* What any caller of the primary needs. */}}
{{- define "fanin.readerEnv" -}}
- name: FANIN_READ_API_KEY
  valueFrom:
    secretKeyRef: {name: {{ quote .Values.keysSecret }}, key: read-api-key}
{{- if and .Values.tls.secret .Values.tls.privateAuthority }}
- {name: FANIN_CA_FILE, value: /tls/ca.crt}
{{- end }}
{{- end }}
