{{/* This is a template, because `helm upgrade` installs nothing from crds/. Helm keeps it at an uninstall, and with it
every Queue. A release under another name then leaves it alone, since Helm would refuse to take it over. */}}
{{- if include "hami.runs" (list . "scheduler-filter") }}
{{- $name := "queues.scheduling.hami.io" }}
{{- $existing := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" $name }}
{{- $owner := list (dig "metadata" "annotations" "meta.helm.sh/release-namespace" "" $existing) (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $existing) | join "/" }}
{{- if or (not $existing) (eq $owner (printf "%s/%s" .Release.Namespace .Release.Name)) }}
{{ include "hami.object" (dict "root" . "kind" "apiextensions.k8s.io/v1/CustomResourceDefinition" "service" "scheduler-filter" "fullName" $name "namespace" ""
  "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false")) }}
spec: {{- .Files.Get "files/queue-crd.yaml" | nindent 2 }}
{{- end }}
{{ include "hami.object" (dict "root" . "kind" "rbac.authorization.k8s.io/v1/ClusterRole" "service" "scheduler-filter" "name" "queue-viewer" "namespace" ""
  "labels" (dict "rbac.authorization.k8s.io/aggregate-to-view" "true")) }}
rules:
  - {apiGroups: [scheduling.hami.io], resources: [queues], verbs: [get, list, watch]}
{{- end }}
