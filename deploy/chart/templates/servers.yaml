{{- $values := .Values }}
{{- $gpus := int $values.gpus }}
{{- range $role := list "primary" "replica" }}
{{- $self := list $ $role }}
{{- $isPrimary := eq $role "primary" }}
{{- $restore := and $isPrimary $values.primary.restore }}

{{- $env := dict "FANIN_HOST" "0.0.0.0" "FANIN_PORT" 8000 "FANIN_FLIGHT_PORT" 8815 "FANIN_DATA_DIR" "/data" }}
{{- $_ := set $env "FANIN_DEVICE" (ternary "cuda" "cpu" (gt $gpus 0)) }}
{{- /* On the volume, so that a new pod does not compile the deployed programs again. */}}
{{- $_ = set $env "FANIN_KERNEL_CACHE" "/data/kernels" }}
{{- range $name, $value := $values.env }}
{{- /* Helm would print a large number with an exponent. */}}
{{- $_ = set $env $name (ternary $value (toJson $value) (kindIs "string" $value)) }}
{{- end }}
{{- if not $isPrimary }}
{{- $_ = set $env "FANIN_FOLLOW" (include "fanin.primaryUrl" $) }}
{{- end }}
{{- if $values.tls.secret }}
{{- $_ = merge $env (dict "FANIN_TLS_CERT" "/tls/tls.crt" "FANIN_TLS_KEY" "/tls/tls.key") }}
{{- end }}
{{- /* Any allowed host turns the check on, which would then refuse the replicas and the job. */}}
{{- with $env.FANIN_ALLOWED_HOSTS }}
{{- $short := printf "%s-%s" $.Release.Name $role }}
{{- $long := printf "%s.%s" $short $.Release.Namespace }}
{{- $_ = set $env "FANIN_ALLOWED_HOSTS" (printf "%s,%s,%s,%s.svc,%s.svc.cluster.local" . $short $long $long $long) }}
{{- end }}
{{- $resources := deepCopy ($values.resources | default dict) }}
{{- if $gpus }}
{{- $_ = merge $resources (dict "limits" (dict "nvidia.com/gpu" $gpus)) }}
{{- end }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty $values.tls.secret) }}
---
apiVersion: v1
kind: Service
metadata: {{- include "fanin.metadata" $self | nindent 2 }}
spec:
  selector: {{- include "fanin.labels" $self | nindent 4 }}
  ports:
    - {name: rest, port: 8000, targetPort: rest}
    - {name: flight, port: 8815, targetPort: flight}
---
apiVersion: apps/v1
kind: StatefulSet # unlike a Deployment, it never runs a pod beside the one that it replaces
metadata: {{- include "fanin.metadata" $self | nindent 2 }}
spec:
  serviceName: {{ $.Release.Name }}-{{ $role }}
  podManagementPolicy: Parallel # so that a pod which is not ready holds up no other
  {{- if $isPrimary }}
  replicas: 1
  {{- else }}
  replicas: {{ int $values.replicas.count }}
  ordinals: {start: {{ int $values.replicas.first }}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {{- include "fanin.storage" $values.replicas.volume | nindent 8 }}
  {{- end }}
  selector:
    matchLabels: {{- include "fanin.labels" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "fanin.labels" $self | nindent 8 }}
    spec:
      {{- include "fanin.pod" $ | nindent 6 }}
      {{- with $values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      # The pause before the stop, the drain, and ten seconds more.
      terminationGracePeriodSeconds: {{ add 5 (ceil ($env.FANIN_DRAIN_TIMEOUT | default 20)) 10 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {app.kubernetes.io/name: fanin, app.kubernetes.io/instance: {{ quote $.Release.Name }}}
      {{- if $restore }}
      initContainers:
        - name: restore
          {{- include "fanin.container" $ | nindent 10 }}
          command: [python, /opt/fanin/snapshots.py, restore, /snapshots, {{ quote $restore }}, /data]
          resources: {{ toJson $values.snapshots.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: snapshots, mountPath: /snapshots, readOnly: true}
      {{- end }}
      containers:
        - name: fanin
          {{- include "fanin.container" $ | nindent 10 }}
          args: [serve]
          env:
            - name: FANIN_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote $values.keysSecret }}, key: api-key}
            {{- include "fanin.readerEnv" $ | nindent 12 }}
            {{- range $name, $value := $env }}
            - {name: {{ quote $name }}, value: {{ quote $value }}}
            {{- end }}
          ports:
            - {name: rest, containerPort: 8000}
            - {name: flight, containerPort: 8815}
          resources: {{ toJson $resources }}
          # Only readiness waits for graphs to load or to be copied, which a restart would begin again.
          startupProbe:
            httpGet: {path: /healthz, port: rest, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: rest, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: rest, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          lifecycle:
            preStop: # SIGTERM closes the ports at once, and the Service needs a moment to stop sending requests
              exec: {command: [sleep, "5"]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if $values.tls.secret }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
            {{- if gt $gpus 1 }}
            - {name: shm, mountPath: /dev/shm}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $isPrimary }}
        - name: data # not from a template, which could not be changed to promote or to restore
          persistentVolumeClaim: {claimName: {{ include "fanin.claim" $self | quote }}}
        {{- end }}
        {{- if $restore }}
        - name: snapshots
          persistentVolumeClaim: {claimName: {{ include "fanin.claim" (list $ "snapshots") | quote }}}
        {{- end }}
        {{- with $values.tls.secret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- if gt $gpus 1 }}
        - name: shm # for NCCL
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
        {{- end }}
{{- end }}
---
# The primary has none, since one pod's budget would block every drain of its node.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "fanin.metadata" (list . "replica") | nindent 2 }}
spec:
  maxUnavailable: {{ $values.replicas.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "fanin.labels" (list . "replica") | nindent 6 }}
