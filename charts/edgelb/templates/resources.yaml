{{- /*
Helm cannot make an object in the step that makes its CRD. So the first install
makes pools and peers in a hook, marked as the release's own, and an upgrade
adopts them. Helm would overlook one that left the values before that upgrade,
so a hook that replaces it with an idle object, and then deletes that, removes it.
*/}}
{{- $idle := dict
  "EdgePool" (dict "addresses" (list "100::") "autoAssign" false "advertisements" list)
  "EdgePeer" (dict "address" "100::" "asn" 65534 "localASN" 65534 "nodeSelector" (dict "matchLabels" (dict "edgelb.io/edge" "never"))) }}
{{- range $kind, $objects := dict "EdgePool" .Values.pools "EdgePeer" .Values.peers }}
{{- $known := $.Capabilities.APIVersions.Has (print "edgelb.io/v1alpha1/" $kind) }}

{{- range $name, $spec := $objects }}
---
apiVersion: edgelb.io/v1alpha1
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  labels: {{- merge (include "edgelb.labels" $ | fromYaml) ($spec.labels | default dict) | toYaml | nindent 4 }}
  {{- if not $known }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    meta.helm.sh/release-name: {{ quote $.Release.Name }}
    meta.helm.sh/release-namespace: {{ quote $.Release.Namespace }}
  {{- end }}
spec: {{- omit $spec "labels" | toYaml | nindent 2 }}
{{- end }}

{{- if $known }}
{{- range (lookup "edgelb.io/v1alpha1" $kind "" "").items }}
{{- $marks := .metadata.annotations | default dict }}
{{- $ours := and (eq (get $marks "meta.helm.sh/release-name") $.Release.Name) (eq (get $marks "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if and $ours (hasKey $marks "helm.sh/hook") (not (hasKey ($objects | default dict) .metadata.name)) }}
---
apiVersion: edgelb.io/v1alpha1
kind: {{ $kind }}
metadata:
  name: {{ quote .metadata.name }}
  annotations:
    helm.sh/hook: post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec: {{- get $idle $kind | toYaml | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
