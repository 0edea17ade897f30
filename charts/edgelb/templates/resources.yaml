{{- /*
Helm cannot make an object in the step that makes its CRD. So the first install
makes pools and peers in a hook, marked as the release's own, and an upgrade
adopts them. A rollback to that install would delete them, as its manifest lacks
them, so they have the policy "keep" in every revision.
*/}}
{{- define "edgelb.resource" }}
---
apiVersion: edgelb.io/v1alpha1
kind: {{ .kind }}
metadata:
  name: {{ quote .name }}
  {{- $labels := merge (include "edgelb.labels" .root | fromYaml) (.spec.labels | default dict) }}
  {{- include "edgelb.marks" (dict "root" .root "labels" $labels "annotations" .annotations) | nindent 2 }}
spec: {{- omit .spec "labels" | toYaml | nindent 2 }}
{{- end }}

{{- if include "edgelb.enabled" . }}
{{- $keep := dict "helm.sh/resource-policy" "keep" }}
{{- /* Only Helm 4 can apply a hook to an object that exists. Any delete policy displaces the default, which deletes first. */}}
{{- $hook := merge (dict
  "helm.sh/hook" (semverCompare "<4.0.0-0" .Capabilities.HelmVersion.Version | ternary "post-install,post-upgrade" "post-install,post-upgrade,post-rollback")
  "helm.sh/hook-delete-policy" "never"
  "meta.helm.sh/release-name" .Release.Name
  "meta.helm.sh/release-namespace" .Release.Namespace) $keep }}
{{- $idle := dict
  "EdgePool" (dict "addresses" (list "100::") "autoAssign" false "advertisements" list)
  "EdgePeer" (dict "address" "100::" "asn" 65534 "localASN" 65534 "nodeSelector" (dict "matchLabels" (dict "edgelb.io/edge" "never"))) }}

{{- range $kind, $objects := dict "EdgePool" .Values.pools "EdgePeer" .Values.peers }}
{{- $state := include "edgelb.state" (list $ $kind) | fromJson }}

{{- range $name, $spec := $objects }}
{{- $object := dict "root" $ "kind" $kind "name" $name "spec" $spec }}
{{- if $state.hook }}
  {{- $_ := set $object "annotations" $hook }}
{{- else if has $name $state.hooked }}
  {{- $_ := set $object "annotations" $keep }}
{{- end }}
{{- include "edgelb.resource" $object }}
{{- end }}

{{- /* Helm leaves such an object when it leaves the values. A hook replaces it with an idle one, and deletes that. */}}
{{- range $name, $live := $state.owned }}
{{- if and (or (has $name $state.hooked) (hasKey $live.annotations "helm.sh/hook")) (not (hasKey ($objects | default dict) $name)) }}
{{- $prune := dict "helm.sh/hook" "post-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- include "edgelb.resource" (dict "root" $ "kind" $kind "name" $name "spec" (get $idle $kind) "annotations" $prune) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
