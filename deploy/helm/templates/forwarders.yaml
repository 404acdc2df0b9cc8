{{- $component := dict "app.kubernetes.io/component" "forward" }}
{{- range $name, $forwarder := .Values.forwarders }}
{{- $suffix := printf "forward-%s" $name }}
{{- $fullName := printf "%s-%s" (include "stream-svc.name" $) $suffix }}
{{- $labels := merge (dict "stream-svc/forwarder" $name) $component }}
{{- $metadata := include "stream-svc.metadata" (dict "root" $ "suffix" $suffix "labels" $labels) }}
{{- $config := deepCopy $.Values.config }}
{{- range $key, $value := $forwarder.config }}{{ $_ := set $config $key $value }}{{ end }}
{{- if contains "," (join "," $config.topic) }}
{{- fail (printf "config.topic names several topics, so forwarders.%s.config.topic must choose one" $name) }}
{{- end }}
{{- $text := include "stream-svc.toml" $config }}
{{- $persistence := $forwarder.persistence | default dict }}
{{- $claim := dict "name" ($persistence.existingClaim | default $fullName) "mount" (dict "mountPath" "/data") }}
{{- $args := concat (list "forward") $forwarder.sources (list "--follow" "--position-file=/data/position") }}
{{- $resources := $forwarder.resources | default (dict "requests" (dict "cpu" "100m" "memory" "256Mi") "limits" (dict "memory" "1Gi")) }}
{{- $own := merge (omit $forwarder "sources" "config" "persistence" "resources") (dict "topologySpreadConstraints" list "extraContainers" list) }}
{{- /* One that adds a group, to read its source, still needs fsGroup and the restricted profile. */}}
{{- $security := deepCopy ($.Values.podSecurityContext | default dict) }}
{{- range $key, $value := $forwarder.podSecurityContext }}{{ $_ := set $security $key $value }}{{ end }}
{{- $_ := set $own "podSecurityContext" $security }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- $metadata | nindent 2 }}
data:
  config.toml: | {{- trim $text | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata | nindent 2 }}
spec:
  # Two at once would both send the source.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- merge (include "stream-svc.selector" $ | fromYaml) $labels | toYaml | nindent 6 }}
  template:
    {{- include "stream-svc.pod" (dict "root" $ "labels" $labels "args" $args "resources" $resources "own" $own "serves" true "claim" $claim "configName" $fullName "configText" $text) | nindent 4 }}
{{- if not $persistence.existingClaim }}
---
{{ include "stream-svc.claim" (dict "root" $ "suffix" $suffix "persistence" $persistence) }}
{{- end }}
{{- end }}
{{- if .Values.forwarders }}
---
{{ include "stream-svc.service" (dict "root" . "suffix" "forward" "labels" $component) }}
{{- end }}
