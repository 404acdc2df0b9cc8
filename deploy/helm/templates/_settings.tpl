{{/* Helm holds numbers as floats, and toToml would write 2000000 as 2e+06. JSON's values are also TOML's. */}}
{{- define "stream-svc.toml" -}}
{{- range $name, $value := . }}
{{- if kindIs "map" $value }}
{{- range $key, $entry := $value }}
{{ $name }}.{{ toJson $key }} = {{ toJson $entry }}
{{- end }}
{{- else if not (kindIs "invalid" $value) }}
{{ $name }} = {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "stream-svc.port" -}}
{{- .Values.config.http | splitList ":" | last -}}
{{- end }}

{{/* The lake's path, or nothing if it is in a bucket. */}}
{{- define "stream-svc.localLake" -}}
{{- $lake := .Values.config.lake | default "" -}}
{{- if not (regexMatch "^(s3|gs|az)://" $lake) }}{{ trimPrefix "file://" $lake }}{{ end -}}
{{- end }}

{{/* A size of the service's (1GiB, 500MB) or of Kubernetes' (1Gi), in MiB, rounded up. */}}
{{- define "stream-svc.mebibytes" -}}
{{- $text := kindIs "string" . | ternary . (toJson .) | lower | nospace | trimSuffix "b" -}}
{{- $number := regexFind "^[0-9.]+" $text -}}
{{- $units := dict "" 1 "k" 1e3 "m" 1e6 "g" 1e9 "t" 1e12 "ki" 1024 "mi" 1048576 "gi" 1073741824 "ti" 1099511627776 -}}
{{- divf (mulf $number (get $units (trimPrefix $number $text))) 1048576 | ceil | int -}}
{{- end }}

{{/* The request covers the process and its budget; the limit adds a full load of open jobs. */}}
{{- define "stream-svc.resources" -}}
{{- $budget := .Values.config.memory_budget | default "1GiB" -}}
{{- $least := add 512 (include "stream-svc.mebibytes" $budget) -}}
{{- $most := add $least (div (.Values.config.max_open_jobs | default 2000000 | int64) 1024) -}}
{{- $resources := deepCopy (.Values.resources | default dict) -}}
{{- with dig "limits" "memory" "" $resources -}}
{{- if lt (include "stream-svc.mebibytes" . | int64) $least -}}
{{- fail (printf "resources.limits.memory is too small for a config.memory_budget of %v: allow at least %dMi, or lower the budget" $budget $least) -}}
{{- end -}}
{{- end -}}
{{- with dig "requests" "memory" "" $resources -}}
{{- $most = max $most (include "stream-svc.mebibytes" .) -}}
{{- end -}}
{{- $derived := dict "requests" (dict "memory" (printf "%dMi" $least)) "limits" (dict "memory" (printf "%dMi" $most)) -}}
{{- merge $resources $derived | toYaml -}}
{{- end }}

{{/* What the schema cannot say, or not clearly. */}}
{{- define "stream-svc.check" -}}
{{- $values := .Values -}}
{{- $onlyServes := and $values.serve.enabled (not $values.replicaCount) (not $values.autoscaling.enabled) (not $values.forwarders) -}}
{{- range $onlyServes | ternary (list "lake") (list "brokers" "topic" "lake") -}}
{{- if not (get $values.config .) -}}
{{- fail (printf "config.%s is required. Set config.brokers, config.topic and config.lake." .) -}}
{{- end -}}
{{- end -}}
{{- if and (include "stream-svc.localLake" .) (or (gt (int $values.replicaCount) 1) $values.autoscaling.enabled) -}}
{{- fail "config.lake is a directory, which only one replica can use. Use an s3://, gs:// or az:// lake, or replicaCount 1 without autoscaling." -}}
{{- end -}}
{{- if gt (int $values.autoscaling.minReplicas) (int $values.autoscaling.maxReplicas) -}}
{{- fail "autoscaling.minReplicas is above autoscaling.maxReplicas" -}}
{{- end -}}
{{- include "stream-svc.checkConfig" (dict "path" "config" "config" $values.config) -}}
{{- range $name, $forwarder := $values.forwarders -}}
{{- include "stream-svc.checkConfig" (dict "path" (printf "forwarders.%s.config" $name) "config" $forwarder.config) -}}
{{- range $forwarder.sources -}}
{{- include "stream-svc.checkUrl" (dict "path" (printf "forwarders.%s.sources" $name) "url" .) -}}
{{- end -}}
{{- end -}}
{{- end }}

{{- define "stream-svc.checkConfig" -}}
{{- range $name, $value := .config -}}
{{- $path := printf "%s.%s" $.path $name -}}
{{- if and $value (regexMatch "(password|secret|token)$" $name) -}}
{{- fail (printf "%s would be readable in a ConfigMap. Give STREAM_SVC_%s by envFrom, or a file by secretFiles." $path (upper $name)) -}}
{{- end -}}
{{- if and (eq $name "exit_when_idle") (not (kindIs "invalid" $value)) -}}
{{- fail (printf "%s would make the pods exit and restart for ever" $path) -}}
{{- end -}}
{{- include "stream-svc.checkUrl" (dict "path" $path "url" (toString $value)) -}}
{{- end -}}
{{- end }}

{{- define "stream-svc.checkUrl" -}}
{{- if regexMatch "://[^/@]*:[^/@]+@" .url -}}
{{- fail (printf "%s has a password in a URL. Give it as a variable by envFrom, or as a file by secretFiles." .path) -}}
{{- end -}}
{{- end }}
