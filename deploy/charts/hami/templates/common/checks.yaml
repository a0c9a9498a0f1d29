{{- /* What the schema cannot say. */}}
{{- range .Files.Get "files/hami-only.yaml" | fromYamlArray }}
{{- $reason := .reason }}
{{- range $path, $default := .defaults }}
{{- $given := $.Values }}
{{- range splitList "." $path }}{{ $given = index ($given | default dict) . }}{{ end }}
{{- if and (kindIs "map" $given) (kindIs "map" $default) }}{{ $given = merge (deepCopy $given) $default }}{{ end }}
{{- if and (not (kindIs "invalid" $given)) (ne (toJson $given) (toJson $default)) }}
{{- fail (printf "%s is not supported: %s" $path $reason) }}
{{- end }}
{{- end }}
{{- end }}

{{- $containers := print (include "hami.libPath" .) "/containers" }}
{{- if not (has (clean .Values.devicePlugin.monitor.ctrPath) (list "/usr/local/vgpu/containers" $containers)) }}
{{- fail (print "devicePlugin.monitor.ctrPath is not supported: it is always " $containers) }}
{{- end }}
{{- if and .Values.devices.ascend.devicePlugin (not .Values.devices.ascend.enabled) }}
{{- fail "devices.ascend.devicePlugin needs devices.ascend.enabled, or no pod would be placed on its cards" }}
{{- end }}
{{- if semverCompare "<1.30.0" (include "hami.kubeVersion" .) }}
{{- fail (print "Kubernetes 1.30 or later is needed, not " .Capabilities.KubeVersion.Version) }}
{{- end }}
