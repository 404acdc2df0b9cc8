{{/*
A pod's template. It takes root, labels, args, resources, and the name and text of its config.
It may take: own, which replaces values of the same name; claim, with a name and a mount; serves; isSite; restarts.
*/}}
{{- define "stream-svc.pod" -}}
{{- $root := .root -}}
{{- $values := deepCopy $root.Values -}}
{{- range $name, $value := .own }}{{ $_ := set $values $name $value }}{{ end -}}
metadata:
  labels:
    {{- merge (dict) .labels (include "stream-svc.labels" $root | fromYaml) ($values.podLabels | default dict) | toYaml | nindent 4 }}
  annotations:
    {{- merge (dict "checksum/config" (sha256sum .configText) "kubectl.kubernetes.io/default-container" "stream-svc") ($values.podAnnotations | default dict) | toYaml | nindent 4 }}
spec:
  serviceAccountName: {{ include "stream-svc.serviceAccount" $root | quote }}
  automountServiceAccountToken: false
  # A Service named stream-svc would set variables that look like settings.
  enableServiceLinks: false
  restartPolicy: {{ if or .serves .restarts }}Always{{ else }}Never{{ end }}
  terminationGracePeriodSeconds: {{ int $values.terminationGracePeriodSeconds }}
  securityContext: {{- toYaml $values.podSecurityContext | nindent 4 }}
  {{- with $values.image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- range $name := list "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "initContainers" }}
  {{- with get $values $name }}
  {{ $name }}: {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- end }}
  containers:
    - name: stream-svc
      {{- with $values.image }}
      {{- if .digest }}
      image: {{ printf "%s@%s" .repository .digest | quote }}
      {{- else }}
      image: {{ printf "%s:%s" .repository (.tag | default $root.Chart.AppVersion | toJson | trimAll "\"") | quote }}
      {{- end }}
      imagePullPolicy: {{ .pullPolicy }}
      {{- end }}
      args:
        {{- range .args }}
        - {{ toJson . }}
        {{- end }}
        {{- if .serves }}
        # A flag, since the image's variable would override the file.
        - {{ printf "--http=%s" $root.Values.config.http | quote }}
        {{- end }}
      env:
        # A variable, so that a command under `kubectl exec` has the same settings.
        - {name: STREAM_SVC_CONFIG, value: /etc/stream-svc/config.toml}
        {{- with $values.env }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $values.envFrom }}
      envFrom: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- if .isSite }}
      # Under another name than the metrics' port, so that what may reach those may not reach this.
      ports:
        - name: site
          containerPort: {{ include "stream-svc.port" $root }}
      # With a login, every route refuses the kubelet.
      readinessProbe:
        tcpSocket: {port: site}
        periodSeconds: 5
      {{- else if .serves }}
      ports:
        - name: http
          containerPort: {{ include "stream-svc.port" $root }}
      # /healthz answers in an outage too, which a restart would not end.
      startupProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 2
        timeoutSeconds: 2
        failureThreshold: 60
      livenessProbe:
        httpGet: {path: /healthz, port: http}
        periodSeconds: 15
        timeoutSeconds: 10
        failureThreshold: 4
      readinessProbe:
        httpGet: {path: /readyz, port: http}
        periodSeconds: 5
        timeoutSeconds: 5
        failureThreshold: 3
      {{- end }}
      resources: {{- toYaml .resources | nindent 8 }}
      securityContext: {{- toYaml $values.securityContext | nindent 8 }}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: config, mountPath: /etc/stream-svc, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        {{- with .claim }}
        - {{ merge (dict "name" "data") .mount | toJson }}
        {{- end }}
        {{- range $index, $secret := $values.secretFiles }}
        - {name: secret-{{ $index }}, mountPath: /secrets/{{ $secret }}, readOnly: true}
        {{- end }}
        {{- with $values.volumeMounts }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- with $values.extraContainers }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  volumes:
    - name: config
      configMap: {name: {{ .configName }}}
    - name: tmp
      emptyDir: {}
    {{- with .claim }}
    - name: data
      persistentVolumeClaim: {claimName: {{ quote .name }}}
    {{- end }}
    {{- range $index, $secret := $values.secretFiles }}
    - name: secret-{{ $index }}
      secret: {secretName: {{ quote $secret }}, defaultMode: 288}  # 0440
    {{- end }}
    {{- with $values.volumes }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
{{- end }}

{{/* What the pods that use the lake share. A subPath keeps lost+found out of the lake. */}}
{{- define "stream-svc.lakePod" -}}
configName: {{ include "stream-svc.name" . }}
configText: {{ include "stream-svc.toml" .Values.config | toJson }}
{{- with include "stream-svc.localLake" . }}
claim:
  name: {{ include "stream-svc.lakeClaim" $ | quote }}
  mount: {mountPath: {{ quote . }}, subPath: lake}
{{- end }}
{{- end }}

{{/* The lake's volume can be mounted only on the service's node. */}}
{{- define "stream-svc.besideTheService" -}}
{{- $service := set (include "stream-svc.selector" . | fromYaml) "app.kubernetes.io/component" "run" -}}
{{- $beside := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $service) -}}
{{- dict "podAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (list $beside)) | toYaml -}}
{{- end }}

{{/* Takes root, suffix, and persistence. */}}
{{- define "stream-svc.claim" -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "stream-svc.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .persistence.size | default "1Gi" | quote }}
{{- end }}

{{/* Takes root and labels, which select the pods, and may take a suffix. */}}
{{- define "stream-svc.service" -}}
apiVersion: v1
kind: Service
metadata: {{- include "stream-svc.metadata" . | nindent 2 }}
spec:
  selector: {{- merge (include "stream-svc.selector" .root | fromYaml) .labels | toYaml | nindent 4 }}
  # The page and the metrics matter most when a pod is not ready.
  publishNotReadyAddresses: true
  ports:
    - name: http
      port: {{ include "stream-svc.port" .root }}
      targetPort: http
{{- end }}
