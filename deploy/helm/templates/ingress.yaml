{{- with .Values.ingress }}
{{- if .enabled }}
{{- $name := include "stream-svc.name" $ }}
{{- $service := dict "name" $name "port" (dict "name" "http") }}
{{- if $.Values.serve.enabled }}
{{- $service = dict "name" (printf "%s-site" $name) "port" (dict "name" "site") }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "stream-svc.metadata" (dict "root" $) | nindent 2 }}
  {{- with .annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls:
    - hosts: [{{ quote .host }}]
      secretName: {{ quote .tlsSecret }}
  {{- end }}
  rules:
    - host: {{ required "ingress.host is required" .host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {{- toYaml $service | nindent 16 }}
{{- end }}
{{- end }}
