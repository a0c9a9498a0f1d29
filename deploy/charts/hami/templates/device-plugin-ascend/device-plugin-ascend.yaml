{{- define "hami.ascend" }}
{{- $values := .Values.devices.ascend }}
{{- $driver := "/usr/local/Ascend/driver" }}
{{- $config := toYaml (dict "nodes" ($values.nodeConfig | default list)) }}
{{- $modes := print (include "hami.deviceConfig" .) "\n" $config }}
service: device-plugin-ascend
memory: 128Mi
port: 9382
ports: {metrics: 9395}
values: {{ toJson $values }}
config: {{ quote $config }}
env: {LD_LIBRARY_PATH: "{{ $driver }}/lib64:{{ $driver }}/lib64/driver:{{ $driver }}/lib64/common"}
flags: {node-config-file: /config/nodes.yaml, metrics-bind-address: ":9395"}
libPath: /usr/local/hami-vnpu-core
{{- if regexMatch `(?i)(hamiVnpuCore|hami-vnpu-core)\W+true|hamiVnpuMode\W+hami-?core` $modes }}
limiter:
  image: {{ $values.image | default (print (.Values.global.imageRegistry | default "docker.io") "/projecthami/ascend-device-plugin:v1.4.0") | quote }}
  pullPolicy: {{ $values.imagePullPolicy }}
  files: /usr/local/hami-vnpu-core-assets/*
{{- end }}
host:
  - {name: driver, path: {{ $driver }}, type: Directory, readOnly: true}
  - {name: tools, path: /usr/local/sbin, readOnly: true} # npu-smi
  - {name: shared-region, path: /usr/local/hami-shared-region}
  {{- if regexMatch `(?i)hamiVnpuMode\W+enpu` $modes }}
  - {name: enpu, path: /usr/local/enpu, readOnly: true}
  {{- end }}
mounts: [{name: node-config, mountPath: /config, readOnly: true}]
volumes: [{name: node-config, configMap: {name: {{ include "hami.name" (list . "device-plugin-ascend") }}}}]
spec: {{ pick $values "nodeSelector" "tolerations" | toJson }}
{{- end }}

{{- if include "hami.runsPlugin" (list . "ascend") }}
{{- $plugin := set (include "hami.ascend" . | fromYaml) "root" . }}
{{- include "hami.daemonSet" $plugin }}
{{ include "hami.service" (dict "root" . "service" "device-plugin-ascend" "ports" (dict "metrics" 9395)) }}
{{ include "hami.object" (dict "root" . "kind" "v1/ConfigMap" "service" "device-plugin-ascend") }}
data:
  nodes.yaml: {{ quote $plugin.config }}
{{- end }}
