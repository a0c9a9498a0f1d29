{{/* What the services' pods have in common. */}}

{{/*
One of our containers, as a list item: root, service, port, flags (a map, of which empty values are left out), values
(extraArgs, extraEnvs, resources), memory (its request), and optionally https, ports, env, fields (variables from the pod's), mounts and securityContext.
*/}}
{{- define "hami.container" -}}
{{- $ := .root }}
{{- $image := merge (dict "repository" (list $.Values.images.repository .service | compact | join "/")) $.Values.images }}
- name: {{ .service }}
  image: {{ include "hami.image" (list $ $image $.Chart.AppVersion) | quote }}
  imagePullPolicy: {{ $.Values.images.pullPolicy }}
  args:
    - --http_bind=:{{ .port }}
    {{- range $flag, $value := .flags }}
    {{- if not (has (toString $value) (list "" "<nil>")) }}
    - {{ printf "--%s=%v" $flag $value | quote }}
    {{- end }}
    {{- end }}
    {{- range .values.extraArgs }}
    - {{ quote . }}
    {{- end }}
  env:
    - {name: HAMI_DEVICE_CONFIG_FILE, value: /etc/hami/device-config.yaml}
    {{- range $name, $field := .fields }}
    - {name: {{ $name }}, valueFrom: {fieldRef: {fieldPath: {{ $field }}}}}
    {{- end }}
    {{- range $name, $value := merge dict (.env | default dict) $.Values.extraEnv }}
    - {name: {{ quote $name }}, value: {{ quote $value }}}
    {{- end }}
    {{- range $name, $entry := .values.extraEnvs }}
    - {{ ternary $entry (dict "name" $name "value" (toString $entry)) (kindIs "map" $entry) | toJson }}
    {{- end }}
  ports:
    - {name: http, containerPort: {{ .port }}}
    {{- range $name, $port := .ports }}
    - {name: {{ $name }}, containerPort: {{ $port }}}
    {{- end }}
  {{- include "hami.health" . | nindent 2 }}
  volumeMounts:
    - {name: device-config, mountPath: /etc/hami, readOnly: true}
    {{- if .https }}
    - {name: tls, mountPath: /tls, readOnly: true}
    {{- end }}
    {{- range .mounts }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/* A container's probes, resources and rights. */}}
{{- define "hami.health" -}}
{{- $get := dict "port" "http" "scheme" (ternary "HTTPS" "HTTP" (not (empty .https))) }}
{{- $alive := merge (dict "path" "/healthz") $get | toJson -}}
startupProbe: {httpGet: {{ $alive }}, periodSeconds: 1, timeoutSeconds: 5, failureThreshold: 180}
readinessProbe: {httpGet: {{ merge (dict "path" (.readyPath | default "/readyz")) $get | toJson }}, periodSeconds: 2, timeoutSeconds: 5}
{{- if .root.Values.scheduler.livenessProbe }}
livenessProbe: {httpGet: {{ $alive }}, periodSeconds: 10, timeoutSeconds: 10, failureThreshold: 6}
{{- end }}
resources: {{ .values.resources | default (dict "requests" (dict "cpu" "50m" "memory" .memory)) | toJson }}
{{- $restricted := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
securityContext: {{ .securityContext | default $restricted | toJson }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* The start of a pod template, up to its volumes: what hami.container takes, annotations, volumes and pullSecrets. */}}
{{- define "hami.pod" -}}
{{- $ := .root -}}
metadata:
  labels:
    {{- merge (include "hami.selector" (list $ .service) | fromYaml) (dict "hami.io/webhook" "ignore") $.Values.global.labels | toYaml | nindent 4 }}
  annotations:
    {{- $config := dict "checksum/config" (print (include "hami.deviceConfig" $) .config | sha256sum) }}
    {{- merge $config .annotations | toYaml | nindent 4 }}
spec:
  enableServiceLinks: false # their variables would be read as HAMI_* settings
  {{- with concat $.Values.global.imagePullSecrets (.pullSecrets | default list) }}
  imagePullSecrets:
    {{- range . }}
    - {{ ternary . (dict "name" .) (kindIs "map" .) | toJson }}
    {{- end }}
  {{- end }}
  {{- if .rules }}
  serviceAccountName: {{ include "hami.name" (list $ .service) }}
  {{- else }}
  automountServiceAccountToken: false
  {{- end }}
  {{- if .hostNetwork }}
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  containers: {{- include (.container | default "hami.container") . | trim | nindent 4 }}
  volumes:
    - {name: device-config, configMap: {name: {{ include "hami.deviceConfigName" $ }}}}
    {{- range .volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{/*
A service of the control plane. Besides what hami.container and hami.pod take: replicas, rules (see hami.rights), and
`own`, values that replace those under `scheduler`. `alone` means that two replicas must never run at once.
*/}}
{{- define "hami.deployment" -}}
{{- with .Error }}{{ fail . }}{{ end }}
{{- $ := .root }}
{{- $values := merge dict (.own | default dict) $.Values.scheduler }}
{{- $selector := include "hami.selector" (list $ .service) }}
{{- $replicas := ternary 1 (int .replicas) (not (empty .alone)) }}
{{- $_ := set . "annotations" $values.podAnnotations }}
{{- if .https }}
{{- $secret := dict "secretName" (include "hami.secretName" (list $ .service)) }}
{{- $_ := set . "volumes" (append (.volumes | default list) (dict "name" "tls" "secret" $secret)) }}
{{- include "hami.certificate" (list $ .service) }}
{{- end }}
{{- include "hami.rights" . }}
{{ include "hami.object" (dict "root" $ "kind" "apps/v1/Deployment" "service" .service) }}
spec:
  replicas: {{ $replicas }}
  {{- if .alone }}
  strategy: {type: Recreate}
  {{- else }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: {{ if .hostNetwork }}0, maxUnavailable: 1{{ else }}100%, maxUnavailable: 0{{ end }}}}
  {{- end }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    {{- include "hami.pod" . | nindent 4 }}
      {{- range $field := list "priorityClassName" "nodeName" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- $selector | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        {{- with and (not $.Values.platform.openshift) $values.runAsUser }}
        runAsUser: {{ int . }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
{{- if gt $replicas 1 }}
{{ include "hami.object" (dict "root" $ "kind" "policy/v1/PodDisruptionBudget" "service" .service) }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- end }}
{{- end }}

{{/* A Service over all its replicas: root, service, and ports, a map from a container port's name to a number. */}}
{{- define "hami.service" -}}
{{ include "hami.object" (dict "root" .root "kind" "v1/Service" "service" .service) }}
spec:
  type: {{ if .nodePort }}NodePort{{ else }}ClusterIP{{ end }}
  selector: {{- include "hami.selector" (list .root .service) | nindent 4 }}
  ports:
    {{- range $name, $port := .ports }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}{{ if and $.nodePort (eq $name "http") }}, nodePort: {{ $.nodePort }}{{ end }}}
    {{- end }}
{{- include "hami.serviceMonitor" (dict "root" .root "service" .service "port" "metrics") }}
{{- end }}

{{/* A metrics Service as HAMi names and labels it: root, service (the label), name, values, port, and selector. */}}
{{- define "hami.metricsService" -}}
{{ include "hami.object" (dict "root" .root "kind" "v1/Service" "service" .service "name" .name "labels" .values.labels "annotations" .values.annotations) }}
spec:
  type: {{ .values.type }}
  selector: {{- .selector | nindent 4 }}
  ports:
    - {{ ternary (merge (dict "nodePort" .port.port) .port) .port (eq .values.type "NodePort") | toJson }}
{{- end }}

{{- define "hami.serviceMonitor" -}}
{{- $ := .root }}
{{- if and $.Values.prometheus.enabled ($.Capabilities.APIVersions.Has "monitoring.coreos.com/v1/ServiceMonitor") }}
{{ include "hami.object" (dict "root" $ "kind" "monitoring.coreos.com/v1/ServiceMonitor" "service" .service "labels" $.Values.prometheus.labels) }}
spec:
  jobLabel: app.kubernetes.io/component
  selector:
    matchLabels: {{- include "hami.selector" (list $ .service) | nindent 6 }}
  endpoints:
    - port: {{ .port }}
      honorLabels: true # `namespace` and `pod` are the tenant's
{{- end }}
{{- end }}

{{/*
A service account and its rights. `rules` has any of: `cluster` and `namespace`, each a list of RBAC rules;
`clusterRoles`, built-in ones to bind; `scc`, the name of OpenShift's constraints to use; and `readsAuthentication`, for a server that checks its callers with the API server.
*/}}
{{- define "hami.rights" -}}
{{- $ := .root }}
{{- $service := .service }}
{{- $name := include "hami.name" (list $ $service) }}
{{- $bindings := list }}
{{- with .rules }}
{{ include "hami.object" (dict "root" $ "kind" "v1/ServiceAccount" "service" $service) }}
{{- range $kind, $rules := dict "ClusterRole" .cluster "Role" .namespace }}
{{- if $rules }}
{{- $namespace := ternary (include "hami.namespace" $) "" (eq $kind "Role") }}
{{- $bindings = append $bindings (dict "kind" $kind "role" $name "name" $service "namespace" $namespace) }}
{{ include "hami.object" (dict "root" $ "kind" (print "rbac.authorization.k8s.io/v1/" $kind) "service" $service "namespace" $namespace) }}
rules: {{- toYaml $rules | nindent 2 }}
{{- end }}
{{- end }}
{{- range .clusterRoles }}
{{- $bindings = append $bindings (dict "kind" "ClusterRole" "role" . "name" (printf "%s-as-%s" $service (trimPrefix "system:" .)) "namespace" "") }}
{{- end }}
{{- with .scc }}
{{- $bindings = append $bindings (dict "kind" "ClusterRole" "role" (print "system:openshift:scc:" .) "name" (print $service "-scc") "namespace" "") }}
{{- end }}
{{- if .readsAuthentication }}
{{- $bindings = append $bindings (dict "kind" "Role" "role" "extension-apiserver-authentication-reader" "name" (print $service "-authentication") "namespace" "kube-system") }}
{{- end }}
{{- end }}
{{- range $bindings }}
{{ include "hami.object" (dict "root" $ "kind" (printf "rbac.authorization.k8s.io/v1/%sBinding" .kind) "service" $service "name" .name "namespace" .namespace) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ quote .role }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ include "hami.namespace" $ | quote }}}
{{- end }}
{{- end }}
