{{- /* They are templates because Helm never upgrades what is under crds/. */}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "generated/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
{{- $_ := include "edgelb.labels" $ | fromYaml | set $crd.metadata "labels" }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
