{{- include "stream-svc.check" . -}}
{{- $labels := dict "app.kubernetes.io/component" "run" -}}
{{- $selector := dict "matchLabels" (merge (include "stream-svc.selector" . | fromYaml) $labels) -}}
{{- $metadata := include "stream-svc.metadata" (dict "root" . "labels" $labels) -}}
{{- $isLocal := include "stream-svc.localLake" . -}}
{{- $pod := include "stream-svc.lakePod" . | fromYaml -}}
{{- $spread := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" $selector -}}
{{- $own := dict "topologySpreadConstraints" (.Values.topologySpreadConstraints | default (list $spread)) -}}
{{- $resources := include "stream-svc.resources" . | fromYaml -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- $metadata | nindent 2 }}
data:
  config.toml: | {{- trim $pod.configText | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicaCount }}
  {{- end }}
  selector: {{- toYaml $selector | nindent 4 }}
  strategy:
    {{- if $isLocal }}
    type: Recreate
    {{- else }}
    # A pod that refuses its settings never replaces one that works.
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    {{- $given := dict "labels" $labels "args" (list "run") "resources" $resources "own" $own "serves" true }}
    {{- include "stream-svc.pod" (set (merge $given $pod) "root" .) | nindent 4 }}
---
{{ include "stream-svc.service" (dict "root" . "labels" $labels) }}
{{- if .Values.podDisruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- $metadata | nindent 2 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  maxUnavailable: {{ toJson .Values.podDisruptionBudget.maxUnavailable }}
  # In an outage of Kafka or the store no pod is ready, and that must not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
{{- end }}
{{- if and $isLocal (not .Values.persistence.existingClaim) }}
---
{{ include "stream-svc.claim" (dict "root" . "suffix" "lake" "persistence" .Values.persistence) }}
{{- end }}
