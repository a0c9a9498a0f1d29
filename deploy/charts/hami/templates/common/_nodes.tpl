{{/* What the node agent and the device plugins have in common. */}}

{{- define "hami.libPath" -}}
{{- $path := clean .Values.devicePlugin.libPath }}
{{- ternary (print .Values.global.gpuHookPath "/vgpu" | clean) $path (eq $path "/usr/local/vgpu") }}
{{- end }}

{{/* Not empty if so. A 1.30 kubelet refuses a pod whose init container asks for a resource that the node lacks. */}}
{{- define "hami.publishesCapacity" -}}
{{- if or .Values.devicePlugin.publishCapacity .Values.devicePlugin.reportNodeCapacity .Values.scheduler.placeholders (semverCompare "<1.31.0" (include "hami.kubeVersion" .)) }}true{{ end }}
{{- end }}

{{/* The SecurityContextConstraints that the nodes' pods run under, if any. */}}
{{- define "hami.scc" -}}
{{- if .Values.platform.openshift }}{{ .Values.openshift.securityContextConstraints.name }}{{ end }}
{{- end }}

{{/* By vendor, as JSON: the nodeSelector and tolerations of each plugin that is turned on. */}}
{{- define "hami.plugins" -}}
{{- $plugins := dict }}
{{- with .Values.devicePlugin }}
{{- if .enabled }}{{ $_ := set $plugins "nvidia" (dict "nodeSelector" .nvidiaNodeSelector "tolerations" .tolerations) }}{{ end }}
{{- end }}
{{- range $vendor, $values := .Values.devices }}
{{- if $values.devicePlugin }}{{ $_ := set $plugins $vendor (pick $values "nodeSelector" "tolerations") }}{{ end }}
{{- end }}
{{- toJson $plugins }}
{{- end }}

{{/* Not empty if this release runs that vendor's plugin. */}}
{{- define "hami.runsPlugin" -}}
{{- $ := first . }}
{{- if or (include "hami.ownService" $) (hasKey (include "hami.plugins" $ | fromJson) (last .)) }}
{{- include "hami.runs" (list $ (print "device-plugin-" (last .))) }}
{{- end }}
{{- end }}

{{/*
A service of the nodes. Besides what hami.pod takes: `host`, more host folders as {name, path} with optional at, readOnly
and type; `spec`, more fields of the pod's spec; and `limiter`, {image, pullPolicy, files}, which appear in /limiter.
*/}}
{{- define "hami.daemonSet" -}}
{{- with .Error }}{{ fail . }}{{ end }}
{{- $ := .root }}
{{- $service := . }}
{{- $values := $.Values.devicePlugin }}
{{- $libPath := .libPath | default (include "hami.libPath" $) }}
{{- $host := list
  (dict "name" "agent" "path" "/var/run/hami")
  (dict "name" "device-plugins" "path" $values.pluginPath "at" "/var/lib/kubelet/device-plugins" "type" "Directory")
  (dict "name" "lib" "path" $libPath) }}
{{- $mounts := .mounts | default list }}
{{- $volumes := .volumes | default list }}
{{- range concat $host (.host | default list) }}
{{- $mounts = append $mounts (merge (dict "mountPath" (.at | default .path)) (pick . "name" "readOnly" "mountPropagation")) }}
{{- $volumes = append $volumes (dict "name" .name "hostPath" (dict "path" .path "type" (.type | default "DirectoryOrCreate"))) }}
{{- end }}
{{- $spec := .spec }}
{{- $flags := .flags }}
{{- with .limiter }}
{{- $mount := dict "name" "limiter" "mountPath" "/limiter" }}
{{- $mounts = append $mounts $mount }}
{{- $volumes = append $volumes (dict "name" "limiter" "emptyDir" dict) }}
{{- $copy := dict "name" "limiter" "image" .image "imagePullPolicy" .pullPolicy "volumeMounts" (list $mount)
  "command" (list "sh" "-c" (printf "cp -R %s /limiter/" .files))
  "env" (list (dict "name" "NVIDIA_VISIBLE_DEVICES" "value" "void"))
  "securityContext" (dict "allowPrivilegeEscalation" false "capabilities" (dict "drop" (list "ALL"))) }}
{{- $_ := set $flags "limiter-source" "/limiter" }}
{{- $_ := set $spec "initContainers" (append ($spec.initContainers | default list) $copy) }}
{{- end }}
{{- $_ := set . "mounts" $mounts }}
{{- $_ := set . "volumes" $volumes }}
{{- $_ := set . "annotations" $values.podAnnotations }}
{{- $_ := set . "hostNetwork" $values.hostNetwork }}
{{- $_ := set . "fields" (dict "NODE_NAME" "spec.nodeName") }}
{{- $_ := set . "securityContext" (.securityContext | default $values.securityContext) }}
{{- /* A plugin is not ready on a node without a driver, and that must not stall a rollout. */}}
{{- $_ := set . "readyPath" (.readyPath | default "/healthz") }}
{{- $_ := set $flags "lib-path" $libPath }}
{{- with include "hami.scc" $ }}{{ $_ := set $service "rules" (merge (dict "scc" .) ($service.rules | default dict)) }}{{ end }}
{{- /* A driver names processes by their ids on the node, and a plugin looks up their cgroups by those. */}}
{{- $listsProcesses := and $.Values.usage.enabled (hasPrefix "device-plugin-" .service) (not (hasKey $flags "simulated-cards")) }}
{{- include "hami.rights" . }}
{{ include "hami.object" (dict "root" $ "kind" "apps/v1/DaemonSet" "service" .service) }}
spec:
  updateStrategy: {{ ternary (pick $values.updateStrategy "type") $values.updateStrategy (eq $values.updateStrategy.type "OnDelete") | toJson }}
  selector:
    matchLabels: {{- include "hami.selector" (list $ .service) | nindent 6 }}
  template:
    {{- include "hami.pod" . | nindent 4 }}
      priorityClassName: system-node-critical
      terminationGracePeriodSeconds: 60 # to serve the pods that are bound already
      securityContext: {runAsUser: 0} # the kubelet's sockets are root's
      {{- range $field, $value := merge $spec (dict "hostPID" (or $values.hostPID $listsProcesses)) }}
      {{- with $value }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
{{- end }}
