{{- define "hami.certifier" }}
{{- $issues := eq (include "hami.issuer" .) "certifier" }}
{{- $authority := include "hami.name" (list . "ca") }}
{{- $webhooks := include "hami.name" (list . "webhook") }}
{{- $deployment := include "hami.name" (list . "kube-scheduler") }}
{{- $followers := dict "webhook" (dict "webhooks" $webhooks) "kube-scheduler" (dict "deployment" $deployment)
  "scheduler-filter" (dict "api_service" "v1.insight.hami.io") }}
{{- $holders := list }}
{{- $secrets := ternary (list $authority) list $issues }}
{{- range list "webhook" "scheduler-filter" "binder" "kube-scheduler" "autoscaler" "reader" "node-agent" }}
{{- $holder := dict "secret" (include "hami.secretName" (list $ .)) "identity" (print "hami-" .) "hosts" (include "hami.hostsOf" (list $ .) | fromJsonArray) }}
{{- $holders = append $holders (merge $holder (get $followers . | default dict)) }}
{{- $secrets = append $secrets $holder.secret }}
{{- end }}
service: certifier
replicas: 1
memory: 96Mi
port: 8080
ports: {metrics: 9395}
own: {{ omit .Values.scheduler.patch "enabled" | toJson }}
flags:
  namespace: {{ include "hami.namespace" . | quote }}
  holders: {{ toJson $holders | quote }}
  authority-secret: {{ ternary $authority "" $issues | quote }}
  lifetime: {{ quote .Values.certificates.lifetime }}
  overlap: {{ quote .Values.certificates.overlap }}
values: {resources: {{ toJson .Values.certificates.resources }}}
rules:
  cluster:
    - apiGroups: [admissionregistration.k8s.io]
      resources: [mutatingwebhookconfigurations]
      resourceNames: [{{ $webhooks }}]
      verbs: [get, list, watch, update]
    - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], resourceNames: [v1.insight.hami.io], verbs: [get, list, watch, update]}
  namespace:
    - {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson $secrets }}, verbs: [get, list, watch{{ if $issues }}, patch{{ end }}]}
    {{- if $issues }}
    - {apiGroups: [""], resources: [secrets], verbs: [create]} # which RBAC cannot limit by name
    {{- end }}
    - {apiGroups: [apps], resources: [deployments], resourceNames: [{{ $deployment }}], verbs: [get, list, watch, update]}
{{- end }}

{{- if include "hami.runs" (list . "certifier") }}
{{- include "hami.deployment" (set (include "hami.certifier" . | fromYaml) "root" .) }}
{{ include "hami.service" (dict "root" . "service" "certifier" "ports" (dict "metrics" 9395)) }}
{{- include "hami.certificate" (list . "autoscaler") }}
{{- include "hami.certificate" (list . "reader") }}
{{- include "hami.certificate" (list . "node-agent") }}

{{- $authority := include "hami.name" (list . "ca") }}
{{- if and (eq (include "hami.issuer" .) "cert-manager") (not .Values.scheduler.certManager.issuerRef) }}
{{ include "hami.object" (dict "root" . "kind" "cert-manager.io/v1/Issuer" "service" "certifier" "name" "self-signed") }}
spec:
  selfSigned: {}
{{ include "hami.object" (dict "root" . "kind" "cert-manager.io/v1/Certificate" "service" "certifier" "name" "ca") }}
spec:
  isCA: true
  commonName: hami-ca
  secretName: {{ $authority }}
  duration: 87600h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never} # with a new key, the certificates would be distrusted until reissued
  issuerRef: {name: {{ include "hami.name" (list . "self-signed") }}}
{{ include "hami.object" (dict "root" . "kind" "cert-manager.io/v1/Issuer" "service" "certifier" "name" "ca") }}
spec:
  ca: {secretName: {{ $authority }}}
{{- end }}
{{- end }}
