{{- /* They are templates because Helm never upgrades what is under crds/. */}}
{{- if and (include "edgelb.enabled" .) .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "generated/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- $marks := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
{{- if has $crd.spec.names.kind (list "EdgePool" "EdgePeer") }}
{{- $state := include "edgelb.state" (list $ $crd.spec.names.kind) | fromJson }}
{{- if $state.live }}{{ $_ := join "," $state.hooked | set $marks "edgelb.io/made-in-hook" }}{{ end }}
{{- end }}
{{- $_ := include "edgelb.metadata" (dict "root" $ "annotations" $marks) | fromYaml | merge (pick $crd.metadata "name") | set $crd "metadata" }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
