{{- define "hami.binder" }}
service: binder
replicas: {{ .Values.binder.replicas }}
memory: 128Mi
https: true
port: 8443
ports: {metrics: 9395}
flags:
  mtls-dir: /tls
  filter-address: {{ include "hami.host" (list . "scheduler-filter") }}:9396
  scheduler-name: {{ quote .Values.schedulerName }}
  node-lock-timeout: {{ quote .Values.scheduler.nodeLockExpire }}
  node-lock-retry-timeout: {{ toJson .Values.scheduler.nodeLockRetryTimeout }}
  kube-timeout: {{ toJson .Values.scheduler.kubeTimeout }}
  shutdown-delay: {{ quote .Values.scheduler.shutdownDelay }}
values:
  resources: {{ toJson .Values.binder.resources }}
  extraArgs:
    {{- /* HAMi's extender takes these, but here the binder holds the locks. */}}
    {{- range .Values.scheduler.extender.extraArgs }}{{ if hasPrefix "--node-lock-" . }}
    - {{ quote . }}
    {{- end }}{{ end }}
    {{- range .Values.binder.extraArgs }}
    - {{ quote . }}
    {{- end }}
rules:
  cluster:
    - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
    - {apiGroups: [""], resources: [pods, nodes], verbs: [get, patch]} # a pod's node label; HAMi's node lock
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- end }}

{{- if include "hami.runs" (list . "binder") }}
{{- include "hami.deployment" (set (include "hami.binder" . | fromYaml) "root" .) }}
{{ include "hami.service" (dict "root" . "service" "binder" "ports" (dict "http" 443 "metrics" 9395)) }}
{{- end }}
