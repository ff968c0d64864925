{{- if .Values.scheduler.enabled }}
{{- $name := printf "%s-scheduler" (include "lanemap.name" .) }}
{{- $part := list . "scheduler" }}
{{- $values := .Values.scheduler }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "lanemap.labels" $part | nindent 4 }}
data:
  config.yaml: |
    apiVersion: kubescheduler.config.k8s.io/v1
    kind: KubeSchedulerConfiguration
    leaderElection: {leaderElect: false}
    profiles:
      - schedulerName: {{ quote $values.name }}
    extenders:
      - urlPrefix: https://{{ include "lanemap.host" . }}:7447/v1/extender
        filterVerb: filter
        prioritizeVerb: prioritize
        weight: {{ $values.weight }}
        nodeCacheCapable: true
        ignorable: true
        httpTimeout: 1s
        enableHTTPS: true
        tlsConfig:
          caFile: /etc/lanemap/ca.crt
          certFile: /etc/lanemap/scheduler.pem
          keyFile: /etc/lanemap/scheduler.pem
        managedResources:
          {{- range $values.gpuResources }}
          - name: {{ quote . }}
          {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "lanemap.labels" $part | nindent 4 }}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $.Release.Namespace }}:{{ $name }}:{{ . }}
  labels: {{- include "lanemap.labels" $part | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ $.Release.Namespace }}}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "lanemap.labels" $part | nindent 4 }}
spec:
  replicas: 1
  # It elects no leader, so two must never run at once.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "lanemap.selector" $part | nindent 6 }}
  template:
    metadata:
      labels: {{- include "lanemap.labels" $part | nindent 8 }}
      annotations:
        # kube-scheduler reads its configuration only when it starts.
        checksum/config: {{ toJson $values | sha256sum }}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      {{- include "lanemap.unprivilegedPod" . | nindent 6 }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      containers:
        - name: scheduler
          image: {{ printf "%s:%s" $values.image.repository ($values.image.tag | default (regexFind "^v[0-9.]+" .Capabilities.KubeVersion.Version)) | quote }}
          command: [kube-scheduler, --config=/etc/scheduler/config.yaml, --secure-port=0]
          resources: {{ toJson $values.resources }}
          {{- include "lanemap.unprivilegedContainer" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/scheduler, readOnly: true}
            - {name: credentials, mountPath: /etc/lanemap, readOnly: true}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        - name: credentials
          secret:
            secretName: {{ quote .Values.credentialsSecret }}
            # 0440
            defaultMode: 288
            items:
              - {key: ca.crt, path: ca.crt}
              - {key: scheduler.pem, path: scheduler.pem}
{{- end }}
