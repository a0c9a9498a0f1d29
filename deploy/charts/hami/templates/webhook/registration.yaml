{{- /*
Two webhooks, one server. The first gets our scheduler's device pods, and fails closed. The second gets the pods that
ask for no device or opt out of the first, to hide the cards from them, and fails open, so that they never depend on us.
With DRA a third gets claims. It fails open too, since the filter refuses a claim whose size may have been lost.
*/}}
{{- $values := .Values.scheduler.admissionWebhook }}
{{- if and $values.enabled (include "hami.runs" (list . "webhook")) }}

{{- $resources := (include "hami.resources" . | fromJson).all | toJson }}
{{- $asks := printf `(object.spec.?containers.orValue([]) + object.spec.?initContainers.orValue([])).exists(c, [c.?resources.?limits.orValue({}), c.?resources.?requests.orValue({})].exists(amounts, amounts.exists(name, name in %s && string(amounts[name]) != "0")))` $resources }}
{{- if .Values.dra.enabled }}{{ $asks = print "size(object.spec.?resourceClaims.orValue([])) > 0 || " $asks }}{{ end }}
{{- $optsOut := `object.metadata.?labels[?"hami.io/webhook"].orValue("") == "ignore"` }}
{{- $schedulers := prepend .Values.scheduler.takeOverSchedulers .Values.schedulerName }}
{{- if .Values.dra.enabled }}{{ $schedulers = append $schedulers (print .Values.schedulerName "-claims") }}{{ end }}
{{- if .Values.scheduler.forceOverwriteDefaultScheduler }}{{ $schedulers = append $schedulers "default-scheduler" }}{{ end }}
{{- $whitelist := $values.whitelistNamespaces | default list }}
{{- $webhooks := list
  (dict "name" "vgpu.hami.io" "failurePolicy" $values.failurePolicy "timeout" 10 "when" $asks
    "exempt" (include "hami.ownNamespaces" . | fromJsonArray) "podsMayOptOut" true)
  (dict "name" "no-device.hami.io" "failurePolicy" "Ignore" "timeout" 2 "when" (printf "%s || !(%s)" $optsOut $asks)
    "exempt" (include "hami.trustedNamespaces" . | fromJsonArray)) }}
{{- if .Values.dra.enabled }}
{{- $webhooks = append $webhooks (dict "name" "claims.hami.io" "failurePolicy" "Ignore" "timeout" 2 "exempt" list "forClaims" true) }}
{{- end }}

{{- $notOptedOut := dict "key" "hami.io/webhook" "operator" "NotIn" "values" (list "ignore") }}
{{- $ownSelector := and $values.manageNamespaceSelector (or $values.namespaceSelector.matchLabels $values.namespaceSelector.matchExpressions) }}
{{ include "hami.object" (dict "root" . "kind" "admissionregistration.k8s.io/v1/MutatingWebhookConfiguration" "service" "webhook" "namespace" ""
  "annotations" (dict "hami.io/keep-namespace-opt-out" (toString $values.manageNamespaceSelector))) }}
webhooks:
  {{- range $webhooks }}
  - name: {{ .name }}
    clientConfig: # the certifier adds caBundle
      {{- with $values.customURL }}
      {{- if .enabled }}
      url: {{ printf "https://%s:%v%s" .host .port .path | quote }}
      {{- else }}
      service:
        namespace: {{ include "hami.namespace" $ | quote }}
        name: {{ include "hami.name" (list $ "webhook") }}
        port: {{ $.Values.scheduler.service.httpPort }}
        path: /webhook
      {{- end }}
      {{- end }}
    {{- if .forClaims }}
    rules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], resources: [resourceclaims, resourceclaimtemplates], operations: [CREATE]}
    {{- else }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE], scope: Namespaced}
    matchConditions:
      - name: namespace-is-not-exempt
        expression: {{ printf "!(request.namespace in %s)" (concat .exempt $whitelist | uniq | toJson) | quote }}
      - name: scheduler-is-ours
        expression: {{ printf `object.spec.?schedulerName.orValue("default-scheduler") in %s` (toJson $schedulers) | quote }}
      - name: devices
        expression: {{ quote .when }}
    {{- end }}
    {{- if $ownSelector }}
    namespaceSelector:
      {{- with $values.namespaceSelector.matchLabels }}
      matchLabels: {{ toJson . }}
      {{- end }}
      matchExpressions: {{ prepend ($values.namespaceSelector.matchExpressions | default list) $notOptedOut | toJson }}
    {{- end }}
    {{- $expressions := $values.objectSelector.matchExpressions | default list }}
    {{- if .podsMayOptOut }}{{ $expressions = prepend $expressions $notOptedOut }}{{ end }}
    {{- if and (not .forClaims) (or $expressions $values.objectSelector.matchLabels) }}
    objectSelector:
      {{- with $values.objectSelector.matchLabels }}
      matchLabels: {{ toJson . }}
      {{- end }}
      {{- with $expressions }}
      matchExpressions: {{ toJson . }}
      {{- end }}
    {{- end }}
    failurePolicy: {{ .failurePolicy }}
    timeoutSeconds: {{ .timeout }}
    reinvocationPolicy: {{ $values.reinvocationPolicy }}
    admissionReviewVersions: [v1]
    sideEffects: None
  {{- end }}
{{- end }}
