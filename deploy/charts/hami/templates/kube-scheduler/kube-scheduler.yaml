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
  leaseDuration: 12s
  renewDeadline: 8s
  retryPeriod: 500ms # a standby looks again within 2.2 times this
profiles:
  - schedulerName: {{ quote .Values.schedulerName }}
extenders:
  - urlPrefix: https://{{ $filter }}
    filterVerb: filter
    preemptVerb: preempt
    nodeCacheCapable: true
    httpTimeout: 10s # filters run one at a time, so a call to a dead replica holds up every pod
    enableHTTPS: true
    tlsConfig: {{ $tls }}
  {{- if eq .Values.scheduler.defaultSchedulerPolicy.nodeSchedulerPolicy "least-waste" }}
  # With the list on an entry that has no verbs, the filter also steers pods that ask for no device.
  - urlPrefix: https://{{ $filter }}
  {{- end }}
    managedResources: {{- toYaml $managed | nindent 6 }}
  - urlPrefix: https://{{ include "hami.host" (list . "binder") }}
    bindVerb: bind
    nodeCacheCapable: true
    httpTimeout: 30s
    enableHTTPS: true
    tlsConfig: {{ $tls }}
{{- end }}

{{- define "hami.kubeScheduler.container" }}
{{- $ := .root }}
{{- $values := $.Values.scheduler.kubeScheduler }}
- name: kube-scheduler
  image: {{ include "hami.image" (list $ $values.image (include "hami.kubeVersion" $)) | quote }}
  imagePullPolicy: {{ $values.image.pullPolicy }}
  command: {{ concat (list "kube-scheduler" "--config=/config/config.yaml") $values.extraNewArgs | toJson }}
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
    - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceclaims/status], verbs: [get, list, watch, update, patch]}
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
