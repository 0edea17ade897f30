{{- if and (include "edgelb.enabled" .) (.Values.openShift).enabled }}
{{- range $account := .Values.cleanup.enabled | ternary (list "edgelb-agent" "edgelb-cleanup") (list "edgelb-agent") }}
---
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  {{- if eq $account "edgelb-cleanup" }}
  {{- include "edgelb.cleanupMetadata" (list $ 0) | nindent 2 }}
  {{- else }}
  name: {{ $account }}
  {{- include "edgelb.metadata" (dict "root" $) | nindent 2 }}
  {{- end }}
users: ["system:serviceaccount:{{ $.Release.Namespace }}:{{ $account }}"]
allowHostNetwork: true
allowHostPorts: true
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostPID: false
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
{{- if and (eq $account "edgelb-agent") (ne (include "edgelb.fastPath" $) "off") }}
allowedCapabilities: [NET_ADMIN, NET_RAW, BPF, PERFMON, SYS_ADMIN]
{{- else }}
allowedCapabilities: [NET_ADMIN, NET_RAW]
{{- end }}
readOnlyRootFilesystem: true
runAsUser: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seccompProfiles: [runtime/default]
volumes: [hostPath, projected]
{{- end }}
{{- end }}
