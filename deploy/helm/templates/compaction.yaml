{{- if .Values.compaction.enabled }}
{{- $mergeMemory := .Values.config.merge_memory | default "1GiB" }}
{{- $least := add 512 (include "stream-svc.mebibytes" $mergeMemory) }}
{{- with dig "limits" "memory" "" (.Values.compaction.resources | default dict) }}
{{- if lt (include "stream-svc.mebibytes" . | int64) $least }}
{{- fail (printf "compaction.resources.limits.memory is too small for a config.merge_memory of %v: allow at least %dMi, or lower that setting" $mergeMemory $least) }}
{{- end }}
{{- end }}
{{- $labels := dict "app.kubernetes.io/component" "compact" }}
{{- $own := dict "topologySpreadConstraints" list }}
{{- if include "stream-svc.localLake" . }}
{{- $_ := set $own "affinity" (include "stream-svc.besideTheService" . | fromYaml) }}
{{- end }}
{{- $args := list "compact" (printf "--older-than=%s" .Values.compaction.olderThan) }}
{{- $given := dict "labels" $labels "args" $args "resources" .Values.compaction.resources "own" $own }}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "stream-svc.metadata" (dict "root" . "suffix" "compact" "labels" $labels) | nindent 2 }}
spec:
  schedule: {{ quote .Values.compaction.schedule }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # It is safe to kill, and one that hangs must not keep out the next.
      activeDeadlineSeconds: 43200
      template:
        {{- include "stream-svc.pod" (set (merge $given (include "stream-svc.lakePod" . | fromYaml)) "root" .) | nindent 8 }}
{{- end }}
