{{- define "hami.nvidia" }}
{{- $values := .Values.devicePlugin }}
{{- $nvidia := (include "hami.devices" . | fromJson).nvidia }}
{{- $name := include "hami.name" (list . "device-plugin") }}
{{- $needsToolkit := or (regexMatch "envvar|volume-mounts" $values.deviceListStrategy) $nvidia.runtimeClassName }}
{{- $mayMakeMig := or $values.nodeConfiguration.externalConfigName (regexMatch `(?i)operatingmode\W+mig` $values.nodeConfiguration.config) }}
{{- $image := include "hami.image" (list . $values.image .Values.global.imageTag) }}
service: device-plugin-nvidia
memory: 128Mi
port: 9381
values: {{ pick $values "extraArgs" "extraEnvs" "resources" | toJson }}
config: {{ print $values.nodeConfiguration.config $values.simulatedCards | quote }}
pullSecrets: {{ toJson $values.image.pullSecrets }}
env:
  # With `all`, NVIDIA's runtime puts the driver's libraries in, which shows the plugin that it would serve pods too.
  # Under CDI alone the plugin takes them from the node, so it needs neither a RuntimeClass nor the toolkit's NRI plugin.
  NVIDIA_VISIBLE_DEVICES: {{ if $needsToolkit }}all{{ else }}void{{ end }}
  NVIDIA_DRIVER_CAPABILITIES: utility,compute
  NVIDIA_MIG_MONITOR_DEVICES: all
  NVIDIA_MIG_CONFIG_DEVICES: all
flags:
  node-config-file: /config/config.json
  {{- if .Values.dra.enabled }}
  dra: true
  {{- end }}
  volcano: {{ $values.volcano }}
  mig-strategy: {{ $values.migStrategy }}
  disable-core-limit: {{ $values.disablecorelimit }}
  device-list-strategy: {{ quote $values.deviceListStrategy }}
  pass-device-specs: {{ toJson $values.passDeviceSpecsEnabled }}
  nvidia-driver-root: {{ ternary "" $values.nvidiaDriverRoot (eq (toString $values.nvidiaDriverRoot) "auto") | toJson }}
  nvidia-cdi-hook-path: {{ $values.nvidiaHookPath | default $values.nvidiaCtkPath | quote }}
  gdrcopy-enabled: {{ toJson $values.gdrcopyEnabled }}
  gds-enabled: {{ toJson $values.gdsEnabled }}
  mofed-enabled: {{ toJson $values.mofedEnabled }}
  nvidia-ctk: {{ quote $values.nvidiaCtkPath }}
  {{- if $values.simulatedCards }}
  simulated-cards: /simulated/cards.yaml
  {{- else }}
  host-root: /host
  {{- end }}
limiter: {image: {{ quote $image }}, pullPolicy: {{ $values.image.pullPolicy }}, files: /k8s-vgpu/lib/nvidia/libvgpu.so*}
host:
  - {name: lock, path: /tmp/vgpulock}
  - {name: cdi, path: /var/run/cdi}
  {{- if .Values.dra.enabled }}
  - name: plugins-registry
    path: {{ print (dir (clean $values.pluginPath)) "/plugins_registry" | quote }}
    at: /var/lib/kubelet/plugins_registry
  {{- end }}
  {{- if not $values.simulatedCards }}
  - {name: host-root, path: /, at: /host, type: Directory, readOnly: true, mountPropagation: HostToContainer}
  {{- end }}
  {{- with $values.gpuOperatorToolkitReady }}{{ if .enabled }}
  - {name: validations, path: {{ quote .hostPath }}, readOnly: true}
  {{- end }}{{ end }}
mounts:
  - {name: node-config, mountPath: /config, readOnly: true}
  {{- if $values.simulatedCards }}
  - {name: simulated, mountPath: /simulated, readOnly: true}
  {{- end }}
volumes:
  - {name: node-config, configMap: {name: {{ $values.nodeConfiguration.externalConfigName | default $name | quote }}}}
  {{- if $values.simulatedCards }}
  - {name: simulated, configMap: {name: {{ $name }}-simulated}}
  {{- end }}
spec:
  nodeSelector: {{ toJson $values.nvidiaNodeSelector }}
  tolerations: {{ toJson $values.tolerations }}
  runtimeClassName: {{ toJson $nvidia.runtimeClassName }}
  {{- if $mayMakeMig }}
  hostPID: true # MIG is turned on only for an idle card, and NVML may list only the processes of its own PID namespace.
  {{- end }}
  initContainers:
  {{- with .Values.selinux }}{{ if .enabled }}
    - name: label-folders # What the plugin creates in them later has their label too.
      image: {{ quote $image }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [chcon, -R, -t, {{ quote .type }}, -l, {{ quote .level }}, /folders/lib, /folders/lock]
      env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]
      securityContext: {privileged: true}
      volumeMounts: [{name: lib, mountPath: /folders/lib}, {name: lock, mountPath: /folders/lock}]
  {{- end }}{{ end }}
  {{- with $values.gpuOperatorToolkitReady }}{{ if .enabled }}
    - name: wait-for-toolkit
      image: {{ quote $image }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [sh, -c, 'while ! test -e /validations/toolkit-ready; do sleep 2; done']
      env: [{name: NVIDIA_VISIBLE_DEVICES, value: void}]
      securityContext: {{ toJson .securityContext }}
      volumeMounts: [{name: validations, mountPath: /validations, readOnly: true, mountPropagation: HostToContainer}]
  {{- end }}{{ end }}
{{- end }}

{{- if include "hami.runsPlugin" (list . "nvidia") }}
{{- $values := .Values.devicePlugin }}
{{- include "hami.daemonSet" (set (include "hami.nvidia" . | fromYaml) "root" .) }}
{{- if not $values.nodeConfiguration.externalConfigName }}
{{ include "hami.object" (dict "root" . "kind" "v1/ConfigMap" "service" "device-plugin") }}
data:
  config.json: {{- toYaml $values.nodeConfiguration.config | indent 2 }}
{{- end }}
{{- with $values.simulatedCards }}
{{ include "hami.object" (dict "root" $ "kind" "v1/ConfigMap" "service" "device-plugin" "name" "device-plugin-simulated") }}
data:
  cards.yaml: {{- toYaml . | indent 2 }}
{{- end }}
{{- $nvidia := (include "hami.devices" . | fromJson).nvidia }}
{{- if and $nvidia.createRuntimeClass $nvidia.runtimeClassName }}
{{ include "hami.object" (dict "root" . "kind" "node.k8s.io/v1/RuntimeClass" "service" "device-plugin" "fullName" $nvidia.runtimeClassName "namespace" "") }}
handler: nvidia
{{- end }}
{{- end }}
