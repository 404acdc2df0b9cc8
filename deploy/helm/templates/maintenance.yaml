{{- if or .Values.maintenance.enabled .Values.compaction.enabled }}
{{- $key := .Values.maintenance.enabled | ternary "maintenance" "compaction" }}
{{- $command := .Values.maintenance.enabled | ternary "maintain" "compact" }}
{{- $job := get .Values $key }}
{{- $mergeMemory := .Values.config.merge_memory | default "1GiB" }}
{{- $least := add 512 (include "stream-svc.mebibytes" $mergeMemory) }}
{{- with dig "limits" "memory" "" ($job.resources | default dict) }}
{{- if lt (include "stream-svc.mebibytes" . | int64) $least }}
{{- fail (printf "%s.resources.limits.memory is too small for a config.merge_memory of %v: allow at least %dMi, or lower that setting" $key $mergeMemory $least) }}
{{- end }}
{{- end }}
{{- $args := list $command (printf "--older-than=%s" $job.olderThan) }}
{{- include "stream-svc.cronJob" (dict "root" . "args" $args "job" $job) }}
{{- end }}
