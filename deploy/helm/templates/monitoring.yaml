{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "stream-svc.metadata" (dict "root" . "labels" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "stream-svc.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ .Values.serviceMonitor.interval }}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
{{- /* The file is also Compose's. Here its rules are narrowed to this release, and labelled with it. */}}
{{- $file := .Files.Get "files/alerts.yml" | fromYaml }}
{{- $changes := deepCopy (.Values.prometheusRule.alerts | default dict) }}
{{- $ofRelease := dict "namespace" .Release.Namespace "service" (include "stream-svc.name" .) }}
{{- range $group := $file.groups }}
{{- $kept := list }}
{{- range $rule := $group.rules }}
{{- $change := get $changes $rule.alert | default dict }}
{{- $_ := unset $changes $rule.alert }}
{{- if and (eq $rule.alert "StreamSvcForwarderStalled") $.Values.forwarders }}
{{- /* A pod that is not scheduled has no address, and so no `up`. */}}
{{- $fewer := printf "(count(up{job=\"stream-svc-forward\"}) or vector(0)) < %d" (len $.Values.forwarders) }}
{{- $_ := set $rule "expr" (printf "%sor %s\n" $rule.expr $fewer) }}
{{- end }}
{{- if dig "enabled" true $change }}
{{- $rule = mergeOverwrite $rule (dict "labels" (deepCopy $ofRelease)) (omit $change "enabled") }}
{{- $kept = append $kept (set $rule "expr" (replace "job=\"stream-svc" (include "stream-svc.seriesPrefix" $) $rule.expr)) }}
{{- end }}
{{- end }}
{{- $_ := set $group "rules" $kept }}
{{- end }}
{{- range keys $changes }}
{{- fail (printf "prometheusRule.alerts.%s is not an alert: docs/guides/alerts.md lists them" .) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "stream-svc.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) | nindent 2 }}
spec: {{- toYaml $file | nindent 2 }}
{{- end }}

{{- if .Values.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "stream-svc.metadata" (dict "root" . "suffix" "dashboards" "labels" .Values.dashboards.labels) | nindent 2 }}
data:
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  stream-svc-{{ base $path }}: | {{- $.Files.Get $path | trim | nindent 4 }}
  {{- end }}
{{- end }}
