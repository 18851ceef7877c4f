{{- if gt (len .Release.Name) 42 }}
{{- fail "the release's name may have 42 characters, since a CronJob's may have 52" }}
{{- end }}

{{- range $name, $_ := .Values.env }}
{{- if regexMatch "^FANIN_(HOST|(FLIGHT_)?PORT|DEVICE|DATA_DIR|KERNEL_CACHE|CA_FILE|TLS_.*|FOLLOW.*|.*API_KEY.*)$" $name }}
{{- fail (printf "env may not have %s, which the chart looks after" $name) }}
{{- end }}
{{- end }}

{{/* As a replica's, the volume would be locked against the primary, or overwritten. */}}
{{- $claim := include "fanin.claim" (list . "primary") }}
{{- range $i := until (int .Values.replicas.count) }}
{{- if eq $claim (printf "data-%s-replica-%d" $.Release.Name (add $.Values.replicas.first $i)) }}
{{- fail (printf "%s is still a replica's volume; raise replicas.first or lower replicas.count" $claim) }}
{{- end }}
{{- end }}
