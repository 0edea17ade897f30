{{/*
Names are fixed, because a cluster has one edgelb: it owns devices, tables and
mark bits on every node.
*/}}

{{- define "edgelb.labels" -}}
app.kubernetes.io/name: edgelb
app.kubernetes.io/instance: {{ .Release.Name }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
