{{- /* The right to create pods is given only in a namespace that has no Secrets and admits no privileged pod. */}}
{{- if and .Values.scheduler.placeholders (include "hami.runs" (list . "scheduler-filter")) }}
{{- $namespace := include "hami.name" (list . "placeholders") }}
{{- $object := dict "root" . "service" "scheduler-filter" "name" "placeholders" }}
{{- $labels := dict "pod-security.kubernetes.io/enforce" "restricted" "hami.io/webhook" "ignore" }}
{{ include "hami.object" (merge (dict "kind" "v1/Namespace" "namespace" "" "labels" $labels) $object) }}
{{ include "hami.object" (merge (dict "kind" "rbac.authorization.k8s.io/v1/Role" "namespace" $namespace) $object) }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, delete]}
{{ include "hami.object" (merge (dict "kind" "rbac.authorization.k8s.io/v1/RoleBinding" "namespace" $namespace) $object) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $namespace }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "hami.name" (list . "scheduler-filter") }}
    namespace: {{ include "hami.namespace" . | quote }}
{{- end }}
