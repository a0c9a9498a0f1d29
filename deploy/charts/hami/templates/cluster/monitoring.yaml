{{- if and .Values.prometheus.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/PrometheusRule") }}
{{ include "hami.object" (dict "root" . "kind" "monitoring.coreos.com/v1/PrometheusRule" "service" "alerts" "labels" .Values.prometheus.labels) }}
spec: {{- .Files.Get "files/alerts.yaml" | replace "docs/runbooks.md" .Values.prometheus.runbookUrl | nindent 2 }}
{{ include "hami.object" (dict "root" . "kind" "monitoring.coreos.com/v1/PrometheusRule" "service" "alerts" "name" "usage" "labels" .Values.prometheus.labels) }}
spec: {{- .Files.Get "files/recording-rules.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.grafana.enabled }}
{{ include "hami.object" (dict "root" . "kind" "v1/ConfigMap" "service" "dashboard" "labels" (dict "grafana_dashboard" "1")) }}
data:
  hami.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
