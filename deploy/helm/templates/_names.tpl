{{/* Short enough for a forwarder's name or a CronJob's suffix to follow. */}}
{{- define "stream-svc.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name = .Values.fullnameOverride | default $name -}}
{{- if gt (len $name) 40 -}}
{{- $name = printf "%s-%s" (trunc 33 $name | trimSuffix "-") (sha256sum $name | trunc 6) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "stream-svc.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "stream-svc.labels" -}}
{{ include "stream-svc.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* Takes root, and may take a suffix for the name and more labels. */}}
{{- define "stream-svc.metadata" -}}
name: {{ include "stream-svc.name" .root }}{{ with .suffix }}-{{ . }}{{ end }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- merge (include "stream-svc.labels" .root | fromYaml) (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}

{{- define "stream-svc.serviceAccount" -}}
{{- $fallback := .Values.serviceAccount.create | ternary (include "stream-svc.name" .) "default" -}}
{{- .Values.serviceAccount.name | default $fallback -}}
{{- end }}

{{- define "stream-svc.lakeClaim" -}}
{{- .Values.persistence.existingClaim | default (printf "%s-lake" (include "stream-svc.name" .)) -}}
{{- end }}

{{/* The start of a PromQL selector for this release. A ServiceMonitor's job is its Service's name. */}}
{{- define "stream-svc.seriesPrefix" -}}
namespace="{{ .Release.Namespace }}", job="{{ include "stream-svc.name" . }}
{{- end }}
