{{- define "hami.webhook" }}
service: webhook
replicas: {{ .Values.webhook.replicas }}
hostNetwork: {{ .Values.webhook.hostNetwork }}
memory: 128Mi
https: true
port: {{ .Values.webhook.port }}
ports: {metrics: 9395}
flags:
  {{- include "hami.admissionFlags" . | nindent 2 }}
  mtls-dir: /tls
  filter-address: {{ include "hami.host" (list . "scheduler-filter") }}:9396
  shutdown-delay: {{ quote .Values.scheduler.shutdownDelay }}
values: {{ toJson .Values.webhook }}
{{- if .Values.dra.enabled }}
rules:
  cluster: # to see whose devices a pod's claims ask for
    - {apiGroups: [resource.k8s.io], resources: [deviceclasses], verbs: [list, watch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaimtemplates], verbs: [get]}
{{- end }}
{{- end }}

{{- if and .Values.scheduler.admissionWebhook.enabled (include "hami.runs" (list . "webhook")) }}
{{- $service := .Values.scheduler.service }}
{{- include "hami.deployment" (set (include "hami.webhook" . | fromYaml) "root" .) }}
{{ include "hami.service" (dict "root" . "service" "webhook" "ports" (dict "http" $service.httpPort "metrics" 9395)
  "nodePort" (and .Values.scheduler.admissionWebhook.customURL.enabled (eq $service.type "NodePort") $service.schedulerPort)) }}
{{- end }}
