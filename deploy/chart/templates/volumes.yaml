{{- range $role := list "primary" "snapshots" }}
{{- $volume := (get $.Values $role).volume }}
{{- if and (not $volume.existing) (or (eq $role "primary") $.Values.snapshots.schedule) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "fanin.claim" (list $ $role) | quote }}
  labels: {{- include "fanin.labels" (list $ $role) | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep # no uninstall, promotion or restore deletes data
spec: {{- include "fanin.storage" $volume | nindent 2 }}
{{- end }}
{{- end }}
