{{- define "hami.nodeAgent" }}
{{- $values := .Values.devicePlugin }}
{{- $tolerations := list }}
{{- $terms := list }}
{{- range include "hami.plugins" . | fromJson }}
{{- $tolerations = concat $tolerations (.tolerations | default list) }}
{{- $labels := list }}
{{- range $key, $value := .nodeSelector | default (dict "kubernetes.io/os" "linux") }}
{{- $labels = append $labels (dict "key" $key "operator" "In" "values" (list $value)) }}
{{- end }}
{{- $terms = append $terms (dict "matchExpressions" $labels) }}
{{- end }}
service: node-agent
memory: 128Mi
port: 9380
readyPath: /readyz
ports:
  metrics: {{ splitList ":" $values.monitor.metricsBindAddress | last }}
  usage: 9398 # The scheduler filter finds this port by its name.
flags:
  usage-bind: ":9398"
  metrics-bind-address: {{ quote $values.monitor.metricsBindAddress }}
  legacy-metrics: {{ .Values.legacyMetrics }}
  publish-capacity: {{ include "hami.publishesCapacity" . | default "false" }}
  {{- if .Values.usage.enabled }}
  filter-address: {{ include "hami.host" (list . "scheduler-filter") }}:9396
  filter-mtls-dir: /tls
  filter-token-file: /var/run/secrets/hami/token
mounts:
  - {name: filter-tls, mountPath: /tls, readOnly: true}
  - {name: filter-token, mountPath: /var/run/secrets/hami, readOnly: true}
volumes: # A node serves its pods even without the certificate.
  - {name: filter-tls, secret: {secretName: {{ include "hami.secretName" (list . "node-agent") }}, optional: true}}
  - {name: filter-token, projected: {sources: [{serviceAccountToken: {audience: hami-scheduler-filter, path: token}}]}}
  {{- end }}
values: {{ toJson $values.monitor }}
{{- /* SELinux keeps an ordinary container from the kubelet's socket. */}}
{{- $selinux := ternary (dict "seLinuxOptions" (dict "type" "spc_t")) dict (or .Values.selinux.enabled .Values.platform.openshift) }}
securityContext: {{ merge dict ($values.monitor.securityContext | default dict) $selinux | toJson }}
host:
  - name: pod-resources
    path: {{ $values.podResourcesPath | default (print (dir (clean $values.pluginPath)) "/pod-resources") | quote }}
    at: /var/lib/kubelet/pod-resources
    type: Directory
spec: # wherever one of our plugins runs
  tolerations: {{ uniq $tolerations | toJson }}
  {{- with $terms }}
  affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: {{ toJson . }}}}}
  {{- end }}
rules:
  cluster: # the admission policy holds its writes to its own node
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
    - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
    {{- if .Values.dra.enabled }}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
    - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list, watch, create, patch, delete]}
    {{- end }}
    {{- if include "hami.publishesCapacity" . }}
    - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
    {{- end }}
{{- end }}

{{- if and (include "hami.runs" (list . "node-agent")) (or (include "hami.ownService" .) (include "hami.plugins" . | fromJson)) }}
{{- include "hami.daemonSet" (set (include "hami.nodeAgent" . | fromYaml) "root" .) }}
{{- $values := .Values.devicePlugin.service }}
{{ include "hami.metricsService" (dict "root" . "service" "device-plugin" "name" "device-plugin-monitor" "values" $values
  "selector" (include "hami.selector" (list . "node-agent")) "port" (dict "name" "monitorport" "port" $values.httpPort "targetPort" (splitList ":" .Values.devicePlugin.monitor.metricsBindAddress | last | int))) }}
{{- include "hami.serviceMonitor" (dict "root" . "service" "device-plugin" "port" "monitorport") }}
{{- end }}
