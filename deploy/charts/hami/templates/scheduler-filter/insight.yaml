{{- if and .Values.insight.enabled (include "hami.runs" (list . "scheduler-filter")) }}
{{ include "hami.object" (dict "root" . "kind" "apiregistration.k8s.io/v1/APIService" "service" "scheduler-filter" "fullName" "v1.insight.hami.io" "namespace" "") }}
spec: # the certifier adds caBundle
  group: insight.hami.io
  version: v1
  groupPriorityMinimum: 100
  versionPriority: 100
  service:
    namespace: {{ include "hami.namespace" . | quote }}
    name: {{ include "hami.name" (list . "scheduler-filter") }}
    port: 9397
{{ include "hami.object" (dict "root" . "kind" "rbac.authorization.k8s.io/v1/ClusterRole" "service" "scheduler-filter" "name" "insight-viewer" "namespace" ""
  "labels" (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) }}
rules:
  - {apiGroups: [insight.hami.io], resources: [explanations, cards, quotas, queues, waitingpods, usage], verbs: [get, list]}
  - {apiGroups: [insight.hami.io], resources: [checks], verbs: [create]}
{{- end }}
