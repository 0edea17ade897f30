# Generated from charts/edgelb by hack/generate. Do not edit.
---
apiVersion: v1
kind: Service
metadata:
  name: edgelb-operator
  namespace: edgelb-system
  labels:
    app.kubernetes.io/component: operator
    app.kubernetes.io/instance: edgelb
    app.kubernetes.io/name: edgelb
    app.kubernetes.io/version: 0.1.0
spec:
  clusterIP: None
  # A pod that is not ready has the metrics that matter most.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: edgelb
    app.kubernetes.io/component: operator
  ports:
  - {name: metrics, port: 8482, targetPort: metrics}
---
apiVersion: v1
kind: Service
metadata:
  name: edgelb-agent
  namespace: edgelb-system
  labels:
    app.kubernetes.io/component: agent
    app.kubernetes.io/instance: edgelb
    app.kubernetes.io/name: edgelb
    app.kubernetes.io/version: 0.1.0
spec:
  clusterIP: None
  # A pod that is not ready has the metrics that matter most.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: edgelb
    app.kubernetes.io/component: agent
  ports:
  - {name: metrics, port: 8481, targetPort: metrics}
