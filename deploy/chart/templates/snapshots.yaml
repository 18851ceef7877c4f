{{- if .Values.snapshots.schedule }}
{{- $self := list . "snapshots" }}
{{- $hasAuthority := and .Values.tls.secret .Values.tls.privateAuthority }}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "fanin.metadata" $self | nindent 2 }}
spec:
  schedule: {{ quote .Values.snapshots.schedule }}
  timeZone: Etc/UTC # as the snapshots' names are
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 3
      activeDeadlineSeconds: {{ int .Values.snapshots.deadlineSeconds }}
      template:
        metadata:
          labels: {{- include "fanin.labels" $self | nindent 12 }}
        spec:
          {{- include "fanin.pod" . | nindent 10 }}
          restartPolicy: Never
          {{- if .Values.primary.restore }}
          affinity: # the primary's pod then holds the volume, which only one node can mount
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {{- include "fanin.labels" (list . "primary") | nindent 22 }}
          {{- end }}
          containers:
            - name: snapshot
              {{- include "fanin.container" . | nindent 14 }}
              command: [python, /opt/fanin/snapshots.py, take, /snapshots, {{ int .Values.snapshots.keep | quote }}]
              env:
                - {name: FANIN_URL, value: {{ include "fanin.primaryUrl" . | quote }}}
                {{- include "fanin.readerEnv" . | nindent 16 }}
              resources: {{ toJson .Values.snapshots.resources }}
              volumeMounts:
                - {name: snapshots, mountPath: /snapshots}
                - {name: tmp, mountPath: /tmp}
                {{- if $hasAuthority }}
                - {name: tls, mountPath: /tls, readOnly: true}
                {{- end }}
          volumes:
            - {name: tmp, emptyDir: {}}
            - name: snapshots
              persistentVolumeClaim: {claimName: {{ include "fanin.claim" $self | quote }}}
            {{- if $hasAuthority }}
            - name: tls # without the private key
              secret: {secretName: {{ quote .Values.tls.secret }}, items: [{key: ca.crt, path: ca.crt}]}
            {{- end }}
{{- end }}
