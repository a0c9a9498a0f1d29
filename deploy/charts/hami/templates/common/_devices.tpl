{{/* device-config.yaml, and the resource names that follow from it. */}}

{{- define "hami.deviceConfigName" -}}
{{- with include "hami.ownService" . }}{{ include "hami.name" (list $ .) }}-device-config
{{- else }}{{ include "hami.name" (list . "scheduler-device") }}
{{- end }}
{{- end }}

{{- define "hami.deviceConfig" -}}
{{- with (index .Values "device-config").content }}{{ . }}
{{- else }}
{{- $config := .Files.Get "files/device-config.yaml" | fromYaml }}
{{- range $section, $keys := include "hami.deviceValues" .Values | fromYaml }}
{{- range $key, $value := $keys }}{{ $_ := set (get $config $section) $key $value }}{{ end }}
{{- end }}
{{- range $config.vnpus.configs }}
{{- $_ := set . "runtimeClassName" $.Values.devices.ascend.runtimeClassName }}
{{- $_ := set . "overwriteEnv" $config.nvidia.overwriteEnv }}
{{- end }}
{{- range list "biren" "enflame" "kunlun" "mthreads" "vastai" }}
{{- if not (get $.Values.devices .).enabled }}{{ $_ := unset $config . }}{{ end }}
{{- end }}
{{- toYaml $config }}
{{- end }}
{{- end }}

{{- define "hami.deviceValues" -}}
nvidia:
  resourceCountName: {{ quote .resourceName }}
  resourceMemoryName: {{ quote .resourceMem }}
  resourceMemoryPercentageName: {{ quote .resourceMemPercentage }}
  resourceCoreName: {{ quote .resourceCores }}
  resourcePriorityName: {{ quote .resourcePriority }}
  overwriteEnv: {{ .scheduler.overwriteEnv }}
  gpuCorePolicy: {{ quote .devices.nvidia.gpuCorePolicy }}
  libCudaLogLevel: {{ .devices.nvidia.libCudaLogLevel }}
  runtimeClassName: {{ quote .devicePlugin.runtimeClassName }}
  {{- range list "deviceSplitCount" "deviceMemoryScaling" "deviceCoreScaling" "preConfiguredDeviceMemory" "enableNumaTopology" }}
  {{ . }}: {{ get $.devicePlugin . }}
  {{- end }}
biren:
  resourceCountName: {{ quote .birenResourceName }}
cambricon:
  resourceCountName: {{ quote .mluResourceName }}
  resourceMemoryName: {{ quote .mluResourceMem }}
  resourceCoreName: {{ quote .mluResourceCores }}
enflame:
  resourceNameDRSGCU: {{ quote .enflameResourceNameDRSGCU }}
  resourceNameGCUMemory: {{ quote .enflameResourceNameGCUMemory }}
  resourceNameGCUCore: {{ quote .enflameResourceNameGCUCore }}
hygon:
  resourceCountName: {{ quote .dcuResourceName }}
  resourceMemoryName: {{ quote .dcuResourceMem }}
  resourceCoreName: {{ quote .dcuResourceCores }}
kunlun:
  resourceCountName: {{ quote .kunlunResourceName }}
  resourceVCountName: {{ quote .kunlunResourceVCountName }}
  resourceVMemoryName: {{ quote .kunlunResourceVMemoryName }}
metax:
  resourceVCountName: {{ quote .metaxResourceName }}
  resourceVMemoryName: {{ quote .metaxResourceMem }}
  resourceVCoreName: {{ quote .metaxResourceCore }}
  sgpuTopologyAware: {{ .metaxsGPUTopologyAware }}
vastai:
  resourceCountName: {{ quote .vastaiResourceName }}
vnpus:
  hamiVnpuCore: {{ .devices.ascend.hamiVnpuCore }}
  {{- if ne (float64 .devices.ascend.deviceCoreScaling) 1.0 }}
  deviceCoreScaling: {{ .devices.ascend.deviceCoreScaling }}
  {{- end }}
{{- end }}

{{/* As JSON: `all`, every resource of the device config; and `managed`, those that kube-scheduler must leave to us. */}}
{{- define "hami.resources" -}}
{{- $config := include "hami.deviceConfig" . | fromYaml }}
{{- with $config.Error }}{{ fail (print "device-config.content is not YAML: " .) }}{{ end }}
{{- $leftOut := .Files.Get "files/default-resources.yaml" | fromYaml }}
{{- $all := list }}
{{- $managed := list }}
{{- range $vendor, $section := $config }}
{{- $parts := list $section }}
{{- if kindIs "invalid" $section }}{{ $parts = list }}
{{- else if eq $vendor "iluvatars" }}{{ $parts = ternary $section list $.Values.devices.iluvatar.enabled }}
{{- else if eq $vendor "vnpus" }}
{{- $parts = list }}
{{- if $.Values.devices.ascend.enabled }}{{ $parts = $section }}{{ if kindIs "map" $section }}{{ $parts = $section.configs }}{{ end }}{{ end }}
{{- end }}
{{- range $parts }}
{{- $names := get $leftOut $vendor | default dict | deepCopy }}
{{- range $key, $name := . }}
{{- if and (hasPrefix "resource" $key) (kindIs "string" $name) (ne $key "resourceNameVGCUPercentage") }}
{{- /* An empty name turns a resource off, but for three of Enflame's, which then have their defaults. */}}
{{- if or $name (not (regexMatch "GCU.|DRSGCU" $key)) }}{{ $_ := set $names $key $name }}{{ end }}
{{- end }}
{{- end }}
{{- range $key, $name := $names }}
{{- $all = append $all $name }}
{{- /* These two vendors' plugins advertise memory and cores, so kube-scheduler counts them. */}}
{{- if or (eq $key "resourceCountName") (not (has $vendor (list "cambricon" "mthreads"))) }}{{ $managed = append $managed $name }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- range $vendor, $values := .Values.devices }}
{{- if dig "enabled" true $values }}{{ $managed = concat $managed ($values.customresources | default list) }}{{ end }}
{{- end }}
{{- dict "all" ($all | compact | uniq | sortAlpha) "managed" ($managed | compact | uniq | sortAlpha) | toJson }}
{{- end }}
