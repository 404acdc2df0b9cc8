{{/* The pod of a command that works on the lake and serves nothing. Takes root, args, job, and may take restarts. */}}
{{- define "stream-svc.jobPod" -}}
{{- $own := dict "topologySpreadConstraints" list "extraContainers" list }}
{{- if and (include "stream-svc.localLake" .root) .root.Values.replicaCount }}
{{- $_ := set $own "affinity" (include "stream-svc.besideTheService" .root | fromYaml) }}
{{- end }}
{{- $labels := dict "app.kubernetes.io/component" (first .args) }}
{{- $given := dict "labels" $labels "args" .args "resources" .job.resources "own" $own "restarts" .restarts }}
{{- include "stream-svc.pod" (set (merge $given (include "stream-svc.lakePod" .root | fromYaml)) "root" .root) }}
{{- end }}

{{/* Takes root, args and job. It is named after its command. */}}
{{- define "stream-svc.cronJob" }}
{{- $labels := dict "app.kubernetes.io/component" (first .args) }}
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "stream-svc.metadata" (dict "root" .root "suffix" (first .args) "labels" $labels) | nindent 2 }}
spec:
  schedule: {{ quote .job.schedule }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # It is safe to kill, and one that hangs must not keep out the next.
      activeDeadlineSeconds: 43200
      template:
        {{- include "stream-svc.jobPod" . | nindent 8 }}
{{- end }}
