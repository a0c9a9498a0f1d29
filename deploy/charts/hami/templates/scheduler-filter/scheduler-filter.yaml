{{- define "hami.schedulerFilter" }}
{{- $scheduler := .Values.scheduler }}
{{- $name := include "hami.name" (list . "scheduler-filter") }}
{{- $defrag := $scheduler.defrag }}
{{- $defragMode := $defrag.mode | default "off" }}
{{- $moves := and (ne $defragMode "off") (or (eq $defragMode "move") $defrag.onRequest $defrag.drainFailedCards) }}
service: scheduler-filter
replicas: {{ $scheduler.replicas }}
alone: {{ not $scheduler.leaderElect }}
memory: 256Mi
https: true
port: 8443
ports:
  grpc: 9396
  insight: 9397
  metrics: {{ splitList ":" $scheduler.metricsBindAddress | last }}
fields: {POD_IP: status.podIP, HAMI_POD_NAME: metadata.name, HAMI_POD_NAMESPACE: metadata.namespace}
flags:
  {{- include "hami.admissionFlags" . | nindent 2 }}
  mtls-dir: /tls
  grpc-bind: ":9396"
  advertise-address: $(POD_IP):9396
  metrics-bind-address: {{ quote $scheduler.metricsBindAddress }}
  legacy-metrics: {{ .Values.legacyMetrics }}
  kube-timeout: {{ toJson $scheduler.kubeTimeout }}
  shutdown-delay: {{ quote $scheduler.shutdownDelay }}
  leader-elect: {{ $scheduler.leaderElect }}
  {{- if $scheduler.kubeScheduler.enabled }}
  leader-wait: 700ms # below the extender's httpTimeout, so that kube-scheduler keeps a connection that works
  {{- end }}
  leader-elect-resource-name: {{ $name }}
  leader-elect-resource-namespace: {{ include "hami.namespace" . | quote }}
  {{- if $scheduler.kubeScheduler.enabled }}
  yield-to-hami-in: {{ append $scheduler.yieldToHamiIn (include "hami.namespace" .) | uniq | join "," | quote }}
  own-kube-scheduler: {{ include "hami.name" (list . "kube-scheduler") }}
  {{- if $scheduler.leaderElect }}
  kube-scheduler-lease: {{ printf "%s/%s" (include "hami.namespace" .) .Values.schedulerName | quote }}
  {{- end }}
  {{- end }}
  node-label-selector: {{ include "hami.pairs" $scheduler.nodeLabelSelector | quote }}
  node-scheduler-policy: {{ quote $scheduler.defaultSchedulerPolicy.nodeSchedulerPolicy }}
  gpu-scheduler-policy: {{ quote $scheduler.defaultSchedulerPolicy.gpuSchedulerPolicy }}
  preemption: {{ $scheduler.preemption.mode | default "off" | quote }} # YAML reads a bare `off` as false
  reclaim: {{ $scheduler.reclaim }}
  defrag: {{ quote $defragMode }}
  defrag-after: {{ quote $defrag.after }}
  drain-failed-cards: {{ $defrag.drainFailedCards }}
  max-moves-at-once: {{ toJson $defrag.maxAtOnce }}
  max-moves-per-hour: {{ toJson $defrag.maxPerHour }}
  move-cooling-off: {{ quote $defrag.coolingOff }}
  move-timeout: {{ quote $defrag.timeout }}
  hold-after: {{ $scheduler.holdAfter | quote }}
  gang-recovery-timeout: {{ $scheduler.gangRecoveryTimeout | quote }}
  {{- if $scheduler.placeholders }}
  placeholder-namespace: {{ include "hami.name" (list . "placeholders") }}
  {{- end }}
  preemption-exempt-namespaces: {{ join "," $scheduler.preemption.exemptNamespaces | quote }}
  preemption-exempt-priority-classes: {{ join "," $scheduler.preemption.exemptPriorityClasses | quote }}
  overrun: {{ .Values.usage.overrun }}
  overrun-after: {{ .Values.usage.overrunAfter | quote }}
  node-agent-account: {{ printf "%s:%s" (include "hami.namespace" .) (include "hami.name" (list . "node-agent")) | quote }}
  node-agent-namespace: {{ include "hami.namespace" . | quote }}
  {{- if .Values.insight.enabled }}
  insight-bind: ":9397"
  insight-cert-file: /tls/tls.crt
  insight-key-file: /tls/tls.key
  {{- end }}
values:
  resources: {{ toJson $scheduler.extender.resources }}
  extraArgs:
    {{- range $scheduler.extender.extraArgs }}{{ if not (hasPrefix "--node-lock-" .) }}
    - {{ quote . }}
    {{- end }}{{ end }}
rules:
  cluster:
    - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]} # fences, and its own role label
    - {apiGroups: [""], resources: [pods/status], verbs: [patch]} # the fence of a pod that takes no annotation
    - {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]} # handshakes with vendors' plugins
    - {apiGroups: [""], resources: [resourcequotas], verbs: [list, watch]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote .Values.schedulerName }}], verbs: [list, watch]} # kube-scheduler's, ours or HAMi's
    - {apiGroups: [""], resources: [namespaces, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]} # kube-scheduler's rules
    - {apiGroups: [kueue.x-k8s.io], resources: [workloads], verbs: [list, watch]} # Kueue preempts its own pods
    - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
    - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [get, list, watch]}
    - {apiGroups: [scheduling.hami.io], resources: [queues], verbs: [list, watch]}
    - {apiGroups: [scheduling.hami.io], resources: [queues/status], verbs: [patch]}
    {{- if or $moves $scheduler.reclaim .Values.usage.enabled (eq (toString $scheduler.preemption.mode) "evict") }}
    - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
    {{- end }}
    {{- if .Values.usage.enabled }}
    - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]} # which node a usage report is from
    {{- end }}
    {{- if .Values.dra.enabled }}
    - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceclaimtemplates, resourceslices], verbs: [list, watch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get, list, watch, patch]} # the finalizer, and fences
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims/status, resourceclaims/binding], verbs: [patch]} # 1.36 adds the second
    {{- end }}
    {{- if .Values.insight.enabled }}
    - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
    # To explain a workload, it follows owner references down to the pods, and reads why none could be created.
    - {apiGroups: [""], resources: [events], verbs: [list, watch]}
    - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [get, list]}
    - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [get, list]}
    - {apiGroups: [ray.io], resources: [rayclusters], verbs: [list]}
    - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list]}
    - {apiGroups: [serving.knative.dev], resources: [services, configurations, revisions], verbs: [list]}
    {{- end }}
  namespace:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $name }}], verbs: [get, patch]}
    - {apiGroups: [""], resources: [configmaps], resourceNames: [{{ $name }}-moves], verbs: [get, patch]}
  readsAuthentication: {{ .Values.insight.enabled }}
{{- end }}

{{- if include "hami.runs" (list . "scheduler-filter") }}
{{- include "hami.deployment" (set (include "hami.schedulerFilter" . | fromYaml) "root" .) }}
{{ include "hami.service" (dict "root" . "service" "scheduler-filter" "ports" (dict "http" 443 "grpc" 9396 "insight" 9397 "metrics" 9395)) }}
{{- $values := .Values.scheduler.service }}
{{ include "hami.metricsService" (dict "root" . "service" "scheduler" "values" $values
  "selector" (print (include "hami.selector" (list . "scheduler-filter")) "\nhami.io/scheduler-role: leader")
  "port" (dict "name" "monitor" "port" $values.monitorPort "targetPort" $values.monitorTargetPort)) }}
{{- end }}
