{{- with .Values.publish }}
{{- if .enabled }}
{{- if not (or $.Values.config.delta $.Values.config.iceberg) }}
{{- fail "publish needs config.delta, config.iceberg or both" }}
{{- end }}
{{- if .follow }}
{{- $labels := dict "app.kubernetes.io/component" "publish" }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "stream-svc.metadata" (dict "root" $ "suffix" "publish" "labels" $labels) | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- merge (include "stream-svc.selector" $ | fromYaml) $labels | toYaml | nindent 6 }}
  strategy: {type: Recreate}
  template:
    {{- include "stream-svc.jobPod" (dict "root" $ "args" (list "publish" "--follow") "job" . "restarts" true) | nindent 4 }}
{{- else }}
{{- include "stream-svc.cronJob" (dict "root" $ "args" (list "publish" "--no-follow") "job" .) }}
{{- end }}
{{- end }}
{{- end }}
