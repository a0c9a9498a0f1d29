{{- if include "hami.runs" (list . "scheduler-filter") }}
{{- $defrag := .Values.scheduler.defrag }}
{{- if and $defrag.drainFailedCards (eq ($defrag.mode | default "off") "off") }}
{{- fail "scheduler.defrag.drainFailedCards moves pods, which scheduler.defrag.mode=off forbids" }}
{{- end }}
{{- /* The filter keeps its record of moves here. The chart creates it, so that the filter needs no right to create any. */}}
{{ include "hami.object" (dict "root" . "kind" "v1/ConfigMap" "service" "scheduler-filter" "fullName" (print (include "hami.name" (list . "scheduler-filter")) "-moves")) }}
{{- if .Values.insight.enabled }}
{{ include "hami.object" (dict "root" . "kind" "rbac.authorization.k8s.io/v1/ClusterRole" "service" "scheduler-filter" "name" "mover" "namespace" "") }}
rules: # for `hami defrag`, `cordon`, `drain` and `uncordon`; it is bound to nobody
  - {apiGroups: [insight.hami.io], resources: [moveplans], verbs: [list]}
  - {apiGroups: [insight.hami.io], resources: [moves], verbs: [create, list, deletecollection]}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
{{- end }}
{{- end }}
