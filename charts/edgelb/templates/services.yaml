{{- if include "edgelb.enabled" . }}
{{- range $component := list "operator" "agent" }}
---
apiVersion: v1
kind: Service
metadata:
  name: edgelb-{{ $component }}
  namespace: {{ $.Release.Namespace }}
  {{- include "edgelb.metadata" (dict "root" $ "labels" (dict "app.kubernetes.io/component" $component)) | nindent 2 }}
spec:
  clusterIP: None
  # A pod that is not ready has the metrics that matter most.
  publishNotReadyAddresses: true
  selector: {{- include "edgelb.selector" $component | nindent 4 }}
  ports:
  - {name: metrics, port: {{ int (get $.Values $component).httpPort }}, targetPort: metrics}
{{- end }}
{{- end }}
