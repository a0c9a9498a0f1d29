{{- /*
The class of our cards, and who may allocate and list them. Any other allocator would not see the shares of pods that
ask by resource limits, and so would book their cards twice. That is why this policy has no mode but enforce.
*/}}
{{- if .Values.dra.enabled }}
{{- $driver := include "hami.draDriver" . }}
{{- $own := print "system:serviceaccount:" (include "hami.namespace" .) ":" }}
{{- $filter := print $own (include "hami.name" (list . "scheduler-filter")) }}
{{- $agent := print $own (include "hami.name" (list . "node-agent")) }}
{{ include "hami.object" (dict "root" . "kind" "resource.k8s.io/v1/DeviceClass" "service" "claims" "fullName" $driver "namespace" "") }}
spec:
  selectors:
    - cel:
        expression: {{ printf `device.driver == "%s" && device.attributes["%s"].type == "hami-gpu"` $driver $driver | quote }}
{{ include "hami.object" (dict "root" . "kind" "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" "service" "claims" "namespace" "") }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [resourceclaims/status]}
      - {apiGroups: [resource.k8s.io], apiVersions: [v1], operations: [CREATE, UPDATE, DELETE], resources: [resourceslices]}
  variables:
    - name: both
      expression: "[dyn(oldObject), dyn(object)].filter(each, each != null)"
    - name: allocatesOurCards # An allocation cannot be edited, and anyone who may can free one or add a consumer.
      expression: >-
        request.resource.resource == "resourceclaims" && !variables.both[0].?status.?allocation.hasValue() &&
        variables.both[1].?status.?allocation.?devices.?results.orValue([]).exists(each, each.driver == {{ toJson $driver }})
  validations:
    - expression: {{ printf "!variables.allocatesOurCards || request.userInfo.username == %s" (toJson $filter) | quote }}
      reason: Forbidden
      message: {{ printf "only HAMi's scheduler may allocate devices of %s: create the pod again with the schedulerName %s" $driver .Values.schedulerName | quote }}
    - expression: >-
        request.userInfo.username != {{ toJson $agent }} || variables.both.all(each, each.spec.driver == {{ toJson $driver }} &&
          each.spec.?nodeName.orValue("") in request.userInfo.?extra["authentication.kubernetes.io/node-name"].orValue([]))
      reason: Forbidden
      message: a node agent may write only the ResourceSlice of its own node's cards
{{ include "hami.object" (dict "root" . "kind" "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicyBinding" "service" "claims" "namespace" "") }}
spec:
  policyName: {{ include "hami.name" (list . "claims") }}
  validationActions: [Deny, Audit]
{{- end }}
