{{/* Cut so that the longest suffix still fits in 63 characters. */}}
{{- define "lanemap.name" -}}
{{ ternary .Release.Name (printf "%s-lanemap" .Release.Name) (contains "lanemap" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "lanemap.host" -}}
{{ include "lanemap.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "lanemap.image" -}}
image: {{ printf "%s:%s" (required "image.repository must name an image of Lanemap" .Values.image.repository) (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [lanemap]
{{- end }}

{{/* These two take a list: the chart's context, and the component. */}}
{{- define "lanemap.selector" -}}
app.kubernetes.io/name: lanemap
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "lanemap.labels" -}}
{{ include "lanemap.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{- define "lanemap.unprivilegedPod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "lanemap.unprivilegedContainer" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}
