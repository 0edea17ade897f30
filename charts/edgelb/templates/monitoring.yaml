{{- if include "edgelb.enabled" . }}
{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: edgelb
  namespace: {{ $.Release.Namespace }}
  {{- include "edgelb.metadata" (dict "root" $ "labels" .labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: edgelb
  endpoints:
  - port: metrics
    interval: {{ .interval | quote }}
    # Keeps a service's own namespace label, which the pod's would otherwise push aside.
    honorLabels: true
    relabelings:
    - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- end }}
{{- with .Values.monitoring.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: edgelb
  namespace: {{ $.Release.Namespace }}
  {{- include "edgelb.metadata" (dict "root" $ "labels" .labels) | nindent 2 }}
spec: {{- $.Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: edgelb-dashboard
  namespace: {{ $.Release.Namespace }}
  {{- include "edgelb.metadata" (dict "root" $ "labels" .labels) | nindent 2 }}
data:
  edgelb.json: | {{- $.Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
