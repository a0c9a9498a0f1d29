{{/* Names and labels. A template that needs more than the root takes a list or a dict, with the root in it. */}}

{{- define "hami.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{/* The service whose own chart this is, or nothing for the umbrella. Its name cannot tell, as an alias replaces that. */}}
{{- define "hami.ownService" -}}
{{ index .Chart.Annotations "hami.io/service" }}
{{- end }}

{{/* What every name starts with. The services' own charts must find each other, whatever their releases are called. */}}
{{- define "hami.prefix" -}}
{{- $name := .Values.nameOverride | default "hami" }}
{{- if .Values.fullnameOverride }}{{ .Values.fullnameOverride }}
{{- else if include "hami.ownService" . }}{{ $name }}
{{- else if contains $name .Release.Name }}{{ .Release.Name }}
{{- else }}{{ .Release.Name }}-{{ $name }}
{{- end }}
{{- end }}

{{/* (list root "binder") */}}
{{- define "hami.name" -}}
{{ include "hami.prefix" (first .) | trunc 40 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "hami.host" -}}
{{ include "hami.name" . }}.{{ include "hami.namespace" (first .) }}.svc
{{- end }}

{{/* Not empty if this release runs that service. */}}
{{- define "hami.runs" -}}
{{- $ := first . }}
{{- if or (include "hami.ownService" $) (not (has (last .) $.Values.separateReleases)) }}true{{ end }}
{{- end }}

{{- define "hami.selector" -}}
{{- $ := first . -}}
app.kubernetes.io/name: {{ $.Values.nameOverride | default "hami" | quote }}
app.kubernetes.io/instance: {{ $.Release.Name | quote }}
app.kubernetes.io/component: hami-{{ last . }}
{{- end }}

{{/* An object's first lines. Optional: `name` or `fullName`, `namespace` ("" for none), `labels` and `annotations`. */}}
{{- define "hami.object" -}}
{{- $ := .root }}
{{- $labels := include "hami.selector" (list $ .service) | fromYaml }}
{{- $_ := set $labels "app.kubernetes.io/managed-by" $.Release.Service }}
{{- $_ := set $labels "app.kubernetes.io/version" $.Chart.AppVersion }}
{{- $_ := set $labels "helm.sh/chart" (printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_") }}
---
apiVersion: {{ .kind | dir }}
kind: {{ .kind | base }}
metadata:
  name: {{ .fullName | default (include "hami.name" (list $ (.name | default .service))) | quote }}
  {{- with ternary .namespace (include "hami.namespace" $) (hasKey . "namespace") }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- merge $labels (.labels | default dict) $.Values.global.labels | toYaml | nindent 4 }}
  {{- with merge dict (.annotations | default dict) $.Values.global.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* The cluster's version as vMAJOR.MINOR.PATCH. Argo CD may pass 1.33 or 1.33+, and clouds add suffixes. */}}
{{- define "hami.kubeVersion" -}}
{{- $version := regexFind `\d+\.\d+(\.\d+)?` .Capabilities.KubeVersion.Version | semver }}
{{- printf "v%d.%d.%d" $version.Major $version.Minor $version.Patch }}
{{- end }}

{{/* A map as k=v,k=v. */}}
{{- define "hami.pairs" -}}
{{- $pairs := list }}
{{- range $key, $value := . }}{{ $pairs = append $pairs (printf "%s=%v" $key $value) }}{{ end }}
{{- join "," $pairs }}
{{- end }}

{{/* (list root image defaultTag) */}}
{{- define "hami.image" -}}
{{- $ := first . }}
{{- $image := index . 1 }}
{{- $name := list ($.Values.global.imageRegistry | default $image.registry) $image.repository | compact | join "/" }}
{{- if and (eq $.Values.global.imageSource "cn") (not $.Values.global.imageRegistry) }}
{{- $mirrors := dict "registry.k8s.io/kube-scheduler" "registry.cn-hangzhou.aliyuncs.com/google_containers/kube-scheduler"
  "docker.io/projecthami/hami" "m.daocloud.io/docker.io/projecthami/hami" }}
{{- $name = get $mirrors $name | default $name }}
{{- end }}
{{- $name }}:{{ $image.tag | default (last .) }}
{{- end }}

{{/* The release's own namespace is left alone, unless it is `default`, where users' pods run too. */}}
{{- define "hami.ownNamespaces" -}}
{{ without (list (include "hami.namespace" .)) "default" | toJson }}
{{- end }}

{{- define "hami.trustedNamespaces" -}}
{{ concat (.Values.trustedNamespaces | default list) (include "hami.ownNamespaces" . | fromJsonArray) | uniq | toJson }}
{{- end }}

{{/* The flags on which the webhook and the filter must agree. */}}
{{- define "hami.admissionFlags" -}}
{{- if .Values.dra.enabled }}
dra: true
{{- end }}
enable-ascend: {{ .Values.devices.ascend.enabled }}
enable-iluvatar: {{ .Values.devices.iluvatar.enabled }}
force-overwrite-default-scheduler: {{ .Values.scheduler.forceOverwriteDefaultScheduler }}
lib-path: {{ include "hami.libPath" . | quote }}
other-plugin-resources: {{ join "," .Values.otherPluginResources | quote }}
privileged-helper-namespaces: {{ join "," .Values.privilegedHelperNamespaces | quote }}
scheduler-name: {{ quote .Values.schedulerName }}
take-over-schedulers: {{ join "," .Values.scheduler.takeOverSchedulers | quote }}
trusted-namespaces: {{ include "hami.trustedNamespaces" . | fromJsonArray | join "," | quote }}
{{- end }}

{{- define "hami.draDriver" }}hami-core-gpu.project-hami.io{{ end }}
