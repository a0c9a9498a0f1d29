{{- /* What the node agent and the device plugins may do on OpenShift. Each binds the role by itself. */}}
{{- if and (include "hami.scc" .) .Values.openshift.securityContextConstraints.create }}
{{- $name := include "hami.scc" . }}
{{- if eq $name "privileged" }}
{{- fail "openshift.securityContextConstraints.create must be false for `privileged`, which is OpenShift's own" }}
{{- end }}
{{ include "hami.object" (dict "root" . "kind" "security.openshift.io/v1/SecurityContextConstraints" "service" "device-plugin" "fullName" $name "namespace" "") }}
allowPrivilegedContainer: true
allowPrivilegeEscalation: true
allowedCapabilities: ["*"]
allowHostDirVolumePlugin: true
allowHostPID: true
allowHostNetwork: {{ .Values.devicePlugin.hostNetwork }}
allowHostPorts: {{ .Values.devicePlugin.hostNetwork }}
allowHostIPC: false
readOnlyRootFilesystem: false
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
volumes: [configMap, emptyDir, hostPath, projected, secret]
{{ include "hami.object" (dict "root" . "kind" "rbac.authorization.k8s.io/v1/ClusterRole" "service" "device-plugin" "fullName" (print "system:openshift:scc:" $name) "namespace" "") }}
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ quote $name }}], verbs: [use]}
{{- end }}
