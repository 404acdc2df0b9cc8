{{- with .Values.serve }}
{{- if .enabled }}
{{- $labels := dict "app.kubernetes.io/component" "serve" }}
{{- $selector := merge (include "stream-svc.selector" $ | fromYaml) $labels }}
{{- $metadata := include "stream-svc.metadata" (dict "root" $ "suffix" "site" "labels" $labels) }}
{{- $pod := include "stream-svc.lakePod" $ | fromYaml }}
{{- $files := merge (dict "config.toml" $pod.configText) (.files | default dict) }}
{{- $args := list "serve" }}
{{- if hasKey $files "site.toml" }}
{{- $args = append $args "--site=/etc/stream-svc/site.toml" }}
{{- end }}
{{- if ne (empty .userHeader) (empty .trustedProxy) }}
{{- fail "serve.userHeader and serve.trustedProxy go together" }}
{{- end }}
{{- if .userHeader }}
{{- $args = concat $args (list (printf "--user-header=%s" .userHeader) (printf "--trusted-proxy=%s" (join "," .trustedProxy))) }}
{{- end }}
{{- $own := dict "topologySpreadConstraints" list "extraContainers" .extraContainers }}
{{- $port := .proxyPort | default "site" | toJson }}
{{- if and (include "stream-svc.localLake" $) $.Values.replicaCount }}
{{- $_ := set $own "affinity" (include "stream-svc.besideTheService" $ | fromYaml) }}
{{- end }}
{{- with $pod.claim }}{{ $_ := set .mount "readOnly" true }}{{ end }}
{{- $given := dict "labels" $labels "args" $args "resources" .resources "own" $own "serves" true "isSite" true }}
{{- $given = merge $given (dict "configName" (printf "%s-site" (include "stream-svc.name" $)) "configText" (toJson $files)) $pod }}
apiVersion: v1
kind: ConfigMap
metadata: {{- $metadata | nindent 2 }}
data: {{- toYaml $files | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata | nindent 2 }}
spec:
  replicas: {{ int .replicas }}
  selector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  template:
    {{- include "stream-svc.pod" (set $given "root" $) | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- $metadata | nindent 2 }}
spec:
  selector: {{- toYaml $selector | nindent 4 }}
  ports:
    - {name: site, port: 80, targetPort: {{ $port }}}
{{- if or .from $.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- $metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- toYaml $selector | nindent 6 }}
  policyTypes: [Ingress]
  {{- with .from }}
  ingress:
    - from: {{- toYaml . | nindent 8 }}
      ports:
        - port: {{ $port }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}
