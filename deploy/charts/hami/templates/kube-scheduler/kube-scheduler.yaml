{{- define "hami.kubeScheduler.config" -}}
{{- $managed := list }}
{{- range (include "hami.resources" . | fromJson).managed }}{{ $managed = append $managed (dict "name" . "ignoredByScheduler" true) }}{{ end }}
{{- $tls := dict "caFile" "/tls/ca.crt" "certFile" "/tls/tls.crt" "keyFile" "/tls/tls.key" | toJson }}
{{- $filter := include "hami.host" (list . "scheduler-filter") -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection: {qps: 200, burst: 400}
percentageOfNodesToScore: 100 # a sample might hold no node with room
leaderElection:
  leaderElect: {{ .Values.scheduler.leaderElect }}
  resourceNamespace: {{ include "hami.namespace" . | quote }}
  resourceName: {{ quote .Values.schedulerName }} # as in HAMi, so that only one of the two schedules
  leaseDuration: 10s # less than the filter's, so that a successor has found a live replica by then
  renewDeadline: 7s
  retryPeriod: 500ms # a standby looks again within 2.2 times this
profiles:
  - schedulerName: {{ quote .Values.schedulerName }}
  {{- if .Values.dra.enabled }}
  # The webhook sends a pod here if all of its claims are ours. The plugin then only waits for them to exist.
  - schedulerName: {{ print .Values.schedulerName "-claims" | quote }}
    plugins:
      multiPoint: {disabled: [{name: DynamicResources}]}
      preEnqueue: {enabled: [{name: DynamicResources}]}
  {{- end }}
extenders:
  - urlPrefix: https://{{ $filter }}
    filterVerb: filter
    preemptVerb: preempt
    nodeCacheCapable: true
    # Filter calls run one at a time, and for a minute after a node is lost, half of the new connections go there.
    httpTimeout: 1s
    enableHTTPS: true
    tlsConfig: {{ $tls }}
  {{- if or .Values.dra.enabled (eq .Values.scheduler.defaultSchedulerPolicy.nodeSchedulerPolicy "least-waste") }}
  # With the list on an entry that has no verbs, the filter also gets pods that have only claims, or no device at all.
  - urlPrefix: https://{{ $filter }}
  {{- end }}
    managedResources: {{- toYaml $managed | nindent 6 }}
  - urlPrefix: https://{{ include "hami.host" (list . "binder") }}
    bindVerb: bind
    nodeCacheCapable: true
    httpTimeout: {{ .Values.scheduler.extenderHTTPTimeout }}s
    enableHTTPS: true
    tlsConfig: {{ $tls }}
{{- end }}

{{- define "hami.kubeScheduler.container" }}
{{- $ := .root }}
{{- $values := $.Values.scheduler.kubeScheduler }}
{{- /* With this gate, 1.32 has no way to wake a pod that lacked CPU or memory. It is off before, and 1.33 has a way. */}}
{{- $is132 := semverCompare "~1.32.0" (include "hami.kubeVersion" $) | and (not $values.image.tag) }}
{{- $gates := ternary (list "--feature-gates=SchedulerQueueingHints=false") list $is132 }}
- name: kube-scheduler
  image: {{ include "hami.image" (list $ $values.image (include "hami.kubeVersion" $)) | quote }}
  imagePullPolicy: {{ $values.image.pullPolicy }}
  command: {{ concat (list "kube-scheduler" "--config=/config/config.yaml") $gates $values.extraNewArgs | toJson }}
  env: # By default client-go keeps its connection to a dead API server for 45 s, which is longer than the Lease.
    - {name: HTTP2_READ_IDLE_TIMEOUT_SECONDS, value: "1"}
    - {name: HTTP2_PING_TIMEOUT_SECONDS, value: "2"}
  ports: [{name: http, containerPort: 10259}]
  {{- include "hami.health" . | nindent 2 }}
  volumeMounts:
    - {name: config, mountPath: /config, readOnly: true}
    - {name: tls, mountPath: /tls, readOnly: true}
{{- end }}

{{- define "hami.kubeScheduler" }}
{{- $values := .Values.scheduler.kubeScheduler }}
service: kube-scheduler
container: hami.kubeScheduler.container
replicas: {{ .Values.scheduler.replicas }}
alone: {{ not .Values.scheduler.leaderElect }}
memory: 128Mi
https: true
readyPath: /healthz
config: {{ include "hami.kubeScheduler.config" . | quote }}
pullSecrets: {{ toJson $values.image.pullSecrets }}
values: {resources: {{ toJson $values.resources }}}
volumes: [{name: config, configMap: {name: {{ include "hami.name" (list . "kube-scheduler") }}}}]
rules:
  clusterRoles: [system:kube-scheduler, system:volume-scheduler]
  readsAuthentication: true
  cluster: # what the built-in role lacks when it is older than the image, or has those features off
    - {apiGroups: [resource.k8s.io], resources: [deviceclasses, resourceslices, devicetaintrules], verbs: [get, list, watch]}
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaims/status, resourceclaims/binding], verbs: [get, list, watch, update, patch]}
    - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
    - {apiGroups: [""], resources: [pods/finalizers], verbs: [update]}
  namespace:
    - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote .Values.schedulerName }}], verbs: [get, update]}
{{- end }}

{{- if .Values.scheduler.kubeScheduler.enabled }}
{{- include "hami.deployment" (set (include "hami.kubeScheduler" . | fromYaml) "root" .) }}
{{ include "hami.object" (dict "root" . "kind" "v1/ConfigMap" "service" "kube-scheduler") }}
data:
  config.yaml: | {{- include "hami.kubeScheduler.config" . | nindent 4 }}
{{- else }}
{{- /* For a kube-scheduler of the operator's own. */}}
{{- include "hami.certificate" (list . "kube-scheduler") }}
{{- end }}
