{{- /* Who may write a grant on a pod, by any of the five ways there are. No label opts out of it. */}}
{{- $values := .Values.admissionPolicy }}
{{- if has (toString $values.mode) (list "enforce" "audit") }}

{{- $common := `hami\.io/(vgpu-node|vgpu-time|bind-time|bind-phase)` }}
{{- $hami := print $common `|hami\.io/(.+-allocated|.+-to-allocate|vgpu-mig-allocations|lupine-endpoint|claim-shares|fence|numa-refit)` }}
{{- $volcano := `volcano\.sh/(vgpu-node|vgpu-time|bind-time|bind-phase|vgpu-ids-new|devices-to-allocate)` }}
{{- $vendors := list `huawei\.com/Ascend.+` `predicate-time` `assigned-containers` `enflame\.com/gcu-(assigned.*|request-size)`
  `AWS_NEURON_IDS` `NEURON_(ALLOCATED|ALLOC_TIME|RESOURCE_TYPE)` `aws\.amazon\.com/predicate-node` `BAIDU_COM_DEVICE_IDX` `CAMBRICON_DSMLU_.+`
  `metax-tech\.com/(gpu-devices-allocated|predicate-time)` `mthreads\.com/(gpu-index|predicate-node|predicate-time)` | join "|" }}
{{- $serving := print `hami\.io/(bind-phase|bind-time|vgpu-time|.+-to-allocate|vgpu-mig-allocations|amd-cu-allocated|numa-refit)|volcano\.sh/(bind-phase|vgpu-time|devices-to-allocate)|` $vendors }}

{{- $own := print (include "hami.namespace" .) ":" }}
{{- $agent := print $own (include "hami.name" (list . "node-agent")) }}
{{- $writers := dict }}
{{- range list
  (list (append $values.plugins $agent) $serving)
  (list (list (print $own (include "hami.name" (list . "scheduler-filter")))) `hami\.io/(fence|numa-refit|vgpu-devices-allocated|vgpu-devices-to-allocate)`)
  (list $values.presets.volcano (list $volcano $common `hami\.io/Ascend.+` $vendors | join "|"))
  (list (append (concat $values.schedulers $values.presets.hami) (print $own (include "hami.name" (list . "binder")))) `.+`) }}
{{- $keys := last . }}
{{- range first . }}{{ $_ := set $writers (print "system:serviceaccount:" .) (printf "^(%s)$" $keys) }}{{ end }}
{{- end }}

{{- $everywhere := ternary (print $hami "|" $volcano) $hami .Values.devicePlugin.volcano }}
{{- $isAgent := printf "request.userInfo.username == %s" (print "system:serviceaccount:" $agent | toJson) }}
{{ include "hami.object" (dict "root" . "kind" "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" "service" "grants" "namespace" "") }}
spec:
  failurePolicy: {{ ternary "Fail" "Ignore" (eq $values.mode "enforce") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods, pods/binding, bindings]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status, nodes{{ if include "hami.publishesCapacity" . }}, nodes/status{{ end }}]}
  matchConditions:
    - name: pods-or-the-node-agent
      expression: {{ printf `request.resource.resource != "nodes" || %s` $isAgent | quote }}
  variables:
    - name: object
      expression: dyn(object)
    - name: before
      expression: 'oldObject == null ? {} : oldObject.metadata.?annotations.orValue({})'
    - name: after
      expression: object.metadata.?annotations.orValue({})
    - name: changed
      expression: >-
        variables.after.filter(key, !(key in variables.before) || variables.before[key] != variables.after[key]) +
        variables.before.filter(key, !(key in variables.after))
    - name: ours # vendors' own schedulers use the vendors' keys too, on their own pods
      expression: {{ printf `!has(variables.object.spec) || variables.object.spec.?schedulerName.orValue("") in %s` (list .Values.schedulerName (print .Values.schedulerName "-claims") | toJson) | quote }}
    - name: grants
      expression: {{ printf "variables.changed.filter(key, key.matches(%s) || (key.matches(%s) && variables.ours))" (printf "^(%s)$" $everywhere | toJson) (printf "^(%s)$" $vendors | toJson) | quote }}
    - name: writers
      expression: {{ toJson $writers | quote }}
    - name: isPlugin
      {{- if $values.presets.nodePlugins }}
      expression: >-
        request.userInfo.username.startsWith("system:serviceaccount:") &&
        request.operation == "UPDATE" && has(variables.object.spec.nodeName) &&
        ["patch", "update"].exists(verb, authorizer.group("").resource("nodes").check(verb).allowed())
      {{- else }}
      expression: "false"
      {{- end }}
    - name: refused
      expression: >-
        variables.grants.filter(key, request.userInfo.username in variables.writers
          ? !key.matches(variables.writers[request.userInfo.username])
          : !(key.matches({{ printf "^(%s)$" $serving | toJson }}) && variables.isPlugin))
    - name: withoutCount # Volcano books a card for such a container, but the kubelet asks no plugin for one
      expression: >-
        request.operation != "CREATE" || !has(variables.object.spec) || variables.object.spec.?schedulerName.orValue("") != "volcano"
          ? []
          : variables.object.spec.containers.map(each, each.?resources.?limits.orValue({})).map(limits,
              limits.filter(key, key.matches("^huawei\\.com/Ascend.+-memory$"))
                .map(key, key.substring(0, size(key) - size("-memory")))
                .filter(count, !(count in limits)) +
              ("volcano.sh/vgpu-memory" in limits && !("volcano.sh/vgpu-number" in limits) ? ["volcano.sh/vgpu-number"] : [])
            ).filter(counts, size(counts) > 0)
  validations:
    - expression: size(variables.withoutCount) == 0
      messageExpression: >-
        "a container asks for device memory without " + string(variables.withoutCount[0][0]) + ", so it would get no device"
    - expression: size(variables.refused) == 0
      reason: Forbidden
      messageExpression: >-
        "annotation " + string(variables.refused[0]) + " is part of a device grant, which " + request.userInfo.username +
        " may not write; the operator lists who may in the chart's admissionPolicy"
    - expression: >-
        !({{ $isAgent }}) ||
        (request.resource.resource == "nodes" ? request.name : variables.object.spec.?nodeName.orValue(""))
          in request.userInfo.?extra["authentication.kubernetes.io/node-name"].orValue([])
      reason: Forbidden
      message: a node agent may write only its own node and that node's pods
{{ include "hami.object" (dict "root" . "kind" "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicyBinding" "service" "grants" "namespace" "") }}
spec:
  policyName: {{ include "hami.name" (list . "grants") }}
  validationActions: {{ ternary "[Deny, Audit]" "[Warn, Audit]" (eq $values.mode "enforce") }}
{{- end }}
