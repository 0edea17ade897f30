{{- if include "edgelb.enabled" . }}
{{- range $component := list "operator" "agent" }}
{{- $name := printf "edgelb-%s" $component }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
  {{- include "edgelb.metadata" (dict "root" $) | nindent 2 }}
{{- range $document := $.Files.Get (printf "generated/%s-role.yaml" $component) | splitList "---\n" | compact }}
{{- $role := fromYaml $document }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}
metadata:
  name: {{ $name }}
  {{- if eq $role.kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  {{- include "edgelb.metadata" (dict "root" $) | nindent 2 }}
rules: {{- toYaml $role.rules | nindent 0 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $role.kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $role.kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  {{- include "edgelb.metadata" (dict "root" $) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $role.kind }}
  name: {{ $name }}
subjects:
- kind: ServiceAccount
  name: {{ $name }}
  namespace: {{ $.Release.Namespace }}
{{- end }}
{{- end }}
{{- end }}
