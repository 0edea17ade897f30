# Generated from charts/edgelb by hack/generate. Do not edit.
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: edgelb-operator
  namespace: edgelb-system
  labels:
    app.kubernetes.io/instance: edgelb
    app.kubernetes.io/name: edgelb
    app.kubernetes.io/version: 0.1.0
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: edgelb
      app.kubernetes.io/component: operator
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: edgelb-operator
  namespace: edgelb-system
  labels:
    app.kubernetes.io/instance: edgelb
    app.kubernetes.io/name: edgelb
    app.kubernetes.io/version: 0.1.0
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: edgelb
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/component: operator
        app.kubernetes.io/name: edgelb
    spec:
      serviceAccountName: edgelb-operator
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-cluster-critical
      tolerations:
      - key: CriticalAddonsOnly
        operator: Exists
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: edgelb
                  app.kubernetes.io/component: operator
      containers:
      - name: operator
        image: "edgelb:0.1.0"
        imagePullPolicy: IfNotPresent
        args:
        - operator
        - --http-address=:8482
        - "--load-balancer-class=edgelb.io/edge"
        - --serve-classless=false
        - --max-edges=62
        - --edge-id-quarantine=120h
        - --lease-duration=15s
        - --verbosity=0
        env:
        - name: POD_NAMESPACE
          valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
        ports:
        - {name: metrics, containerPort: 8482}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 2
        livenessProbe:
          httpGet: {path: /healthz, port: metrics}
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          requests:
            cpu: 20m
            memory: 64Mi
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          runAsGroup: 65532
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
