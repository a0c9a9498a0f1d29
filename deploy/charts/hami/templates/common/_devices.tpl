{{/* device-config.yaml, and the resource names that follow from it. */}}

{{- define "hami.deviceConfigName" -}}
{{- with include "hami.ownService" . }}{{ include "hami.name" (list $ .) }}-device-config
{{- else }}{{ include "hami.name" (list . "scheduler-device") }}
{{- end }}
{{- end }}

{{/* As JSON: `devices`, with the values that were given under their earlier names. */}}
{{- define "hami.devices" -}}
{{- $devices := deepCopy .Values.devices }}
{{- $givenAs := dict }}
{{- range $old, $new := .Files.Get "files/moved-values.yaml" | fromYaml }}
{{- $given := $.Values }}
{{- range splitList "." $old }}{{ $given = index ($given | default dict) . }}{{ end }}
{{- if not (kindIs "invalid" $given) }}
{{- $vendor := index (splitList "." $new) 1 }}
{{- $key := splitList "." $new | last }}
{{- $section := get $devices $vendor | default dict }}
{{- $other := index $section $key }}
{{- /* HAMi's values quote some booleans. */}}
{{- if and (not (kindIs "invalid" $other)) (ne (toJson $given | trimAll `"`) (toJson $other | trimAll `"`)) }}
{{- fail (printf "%s is %s, but its other name %s is %s: remove one of them" $old (toJson $given) (get $givenAs $new | default $new) (toJson $other)) }}
{{- end }}
{{- $_ := set $devices $vendor (set $section $key $given) }}
{{- $_ := set $givenAs $new $old }}
{{- end }}
{{- end }}
{{- toJson $devices }}
{{- end }}

{{- define "hami.deviceConfig" -}}
{{- with (index .Values "device-config").content }}{{ . }}
{{- else }}
{{- $config := .Files.Get "files/device-config.yaml" | fromYaml }}
{{- $devices := include "hami.devices" . | fromJson }}
{{- $_ := set $config "remotegpu" (dict "libImage" (include "hami.image" (list . .Values.devicePlugin.image .Values.global.imageTag))) }}
{{- range $vendor, $keys := .Files.Get "files/section-keys.yaml" | fromYaml }}
{{- $section := get $config (ternary "vnpus" $vendor (eq $vendor "ascend")) }}
{{- range $key, $value := get $devices $vendor | default dict }}
{{- if and (has $key $keys) (not (kindIs "invalid" $value)) }}{{ $_ := set $section $key $value }}{{ end }}
{{- end }}
{{- end }}
{{- if kindIs "slice" $devices.iluvatar.configs }}{{ $_ := set $config "iluvatars" $devices.iluvatar.configs }}{{ end }}
{{- $_ := set $config.nvidia "overwriteEnv" (eq (toString .Values.scheduler.overwriteEnv) "true") }}
{{- range $config.vnpus.configs }}
{{- $_ := set . "runtimeClassName" (.runtimeClassName | default $devices.ascend.runtimeClassName) }}
{{- $_ := set . "overwriteEnv" $config.nvidia.overwriteEnv }}
{{- end }}
{{- /* Huawei's plugins before ENPU know only the earlier key. */}}
{{- if regexMatch "(?i)core" ($config.vnpus.hamiVnpuMode | default "") }}{{ $_ := set $config.vnpus "hamiVnpuCore" true }}{{ end }}
{{- range list "biren" "enflame" "kunlun" "mthreads" "remotegpu" "vastai" }}
{{- if not (get $devices .).enabled }}{{ $_ := unset $config . }}{{ end }}
{{- end }}
{{- toYaml $config }}
{{- end }}
{{- end }}

{{/* Hygon's resources under both its names, as JSON: (list section names). A renamed one belongs to only one name. */}}
{{- define "hami.hygonResources" -}}
{{- $given := last . }}
{{- $own := (first .).resourcePrefix | default (ternary "hcu" "dcu" (contains "hcu" $given.resourceCountName)) }}
{{- $names := dict }}
{{- range $key, $ending := dict "resourceCountName" "num" "resourceMemoryName" "mem" "resourceCoreName" "cores" }}
{{- range list "dcu" "hcu" }}{{ $_ := set $names (print . $ending) (print "hygon.com/" . $ending) }}{{ end }}
{{- if not (regexMatch (print `^hygon\.com/[dh]cu` $ending "$") (get $given $key)) }}{{ $_ := set $names (print $own $ending) (get $given $key) }}{{ end }}
{{- end }}
{{- toJson $names }}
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
{{- if and (hasPrefix "resource" $key) (kindIs "string" $name) (not (has $key (list "resourceNameVGCUPercentage" "resourcePrefix"))) }}
{{- /* An empty name turns a resource off, but for three of Enflame's, which then have their defaults. */}}
{{- if or $name (not (regexMatch "GCU.|DRSGCU" $key)) }}{{ $_ := set $names $key $name }}{{ end }}
{{- end }}
{{- end }}
{{- if eq $vendor "hygon" }}{{ $names = include "hami.hygonResources" (list . $names) | fromJson }}{{ end }}
{{- range $key, $name := $names }}
{{- $all = append $all $name }}
{{- /* These two vendors' plugins advertise memory and cores, so kube-scheduler counts them. */}}
{{- if or (eq $key "resourceCountName") (not (has $vendor (list "cambricon" "mthreads"))) }}{{ $managed = append $managed $name }}{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- range $vendor, $values := omit .Values.devices "tecorigin" }}
{{- if dig "enabled" true $values }}{{ $managed = concat $managed ($values.customresources | default list) }}{{ end }}
{{- end }}
{{- dict "all" ($all | compact | uniq | sortAlpha) "managed" ($managed | compact | uniq | sortAlpha) | toJson }}
{{- end }}
