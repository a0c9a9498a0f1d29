{{- /* What the schema cannot say. */}}
{{- range .Files.Get "files/hami-only.yaml" | fromYamlArray }}
{{- $group := . }}
{{- range $path, $default := ternary dict .defaults (hasKey . "harmless") }}
{{- $given := $.Values }}
{{- range splitList "." $path }}{{ $given = index ($given | default dict) . }}{{ end }}
{{- $isDefault := kindIs "invalid" $given }}
{{- range list $default (dig "later" $path $default $group) }}
{{- $whole := $given }}
{{- if and (kindIs "map" $given) (kindIs "map" .) }}{{ $whole = merge (deepCopy $given) . }}{{ end }}
{{- if eq (regexReplaceAll "@sha256:[0-9a-f]+" (toJson $whole) "") (toJson .) }}{{ $isDefault = true }}{{ end }}
{{- end }}
{{- if not $isDefault }}{{ fail (printf "%s is not supported: %s" $path $group.reason) }}{{ end }}
{{- end }}
{{- end }}

{{- $containers := print (include "hami.libPath" .) "/containers" }}
{{- if not (has (clean .Values.devicePlugin.monitor.ctrPath) (list "/usr/local/vgpu/containers" $containers)) }}
{{- fail (print "devicePlugin.monitor.ctrPath is not supported: it is always " $containers) }}
{{- end }}
{{- if and .Values.devices.ascend.devicePlugin (not .Values.devices.ascend.enabled) }}
{{- fail "devices.ascend.devicePlugin needs devices.ascend.enabled, or no pod would be placed on its cards" }}
{{- end }}
{{- /* It fails on a value that is given differently under its two names, also if device-config.content is set. */}}
{{- $devices := include "hami.devices" . | fromJson }}
{{- if and $devices.ascend.hamiVnpuCore (regexMatch "(?i)template|enpu" ($devices.ascend.hamiVnpuMode | default "")) }}
{{- fail (printf "devices.ascend.hamiVnpuCore is true, but devices.ascend.hamiVnpuMode is %s: remove one of them" $devices.ascend.hamiVnpuMode) }}
{{- end }}
{{- if and $devices.remotegpu.enabled $devices.remotegpu.server.enabled }}
{{- fail "devices.remotegpu.enabled needs devices.remotegpu.server.enabled=false: this chart runs no Lupine servers, so run them yourself" }}
{{- end }}
{{- if semverCompare "<1.30.0" (include "hami.kubeVersion" .) }}
{{- fail (print "Kubernetes 1.30 or later is needed, not " .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- if and .Values.dra.enabled (semverCompare "<1.34.0" (include "hami.kubeVersion" .)) }}
{{- fail (print "dra.enabled needs Kubernetes 1.34 or later, not " .Capabilities.KubeVersion.Version) }}
{{- end }}
