{{- with .Values.autoscaling }}
{{- if .enabled }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "stream-svc.metadata" (dict "root" $) | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ include "stream-svc.name" $ }}
  minReplicaCount: {{ int .minReplicas }}
  maxReplicaCount: {{ int .maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      # Every change moves partitions and their state, so changes are few.
      behavior:
        scaleUp: {stabilizationWindowSeconds: 120}
        scaleDown: {stabilizationWindowSeconds: 900}
  triggers:
    # The group's own offsets move only at a flush, so they would overstate the lag.
    - type: prometheus
      metadata:
        serverAddress: {{ required "autoscaling.prometheusUrl is required" .prometheusUrl | quote }}
        query: {{ printf "sum(stream_svc_lag_records{%s\"})" (include "stream-svc.seriesPrefix" $) | quote }}
        threshold: {{ int64 .lagRecordsPerReplica | quote }}
{{- end }}
{{- end }}
