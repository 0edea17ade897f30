# Generated from charts/edgelb by hack/generate. Do not edit.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: edgelb-agent
  namespace: edgelb-system
  labels:
    app.kubernetes.io/instance: edgelb
    app.kubernetes.io/name: edgelb
    app.kubernetes.io/version: 0.1.0
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: edgelb
      app.kubernetes.io/component: agent
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 1
    type: RollingUpdate
  minReadySeconds: 5
  template:
    metadata:
      labels:
        app.kubernetes.io/component: agent
        app.kubernetes.io/name: edgelb
    spec:
      serviceAccountName: edgelb-agent
      hostNetwork: true
      # The cluster's DNS is behind a ClusterIP, which may need this very pod.
      dnsPolicy: Default
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      priorityClassName: system-node-critical
      tolerations:
      - operator: Exists
      securityContext:
        seccompProfile:
          type: RuntimeDefault
      # Loading takes rights that the agent should not keep: SYS_ADMIN reads the conntrack module's BTF.
      initContainers:
      - name: load-fast-path
        image: "edgelb:0.1.0"
        imagePullPolicy: IfNotPresent
        args: [load-fast-path, --bpf-root=/host/bpf]
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL], add: [NET_ADMIN, BPF, PERFMON, SYS_ADMIN]}
        volumeMounts:
        - {name: bpf, mountPath: /host/bpf}
      containers:
      - name: agent
        image: "edgelb:0.1.0"
        imagePullPolicy: IfNotPresent
        args:
        - agent
        - --node-name=$(NODE_NAME)
        - --http-address=[$(NODE_IP)]:8481
        - --sysctl-root=/host/sysctl-net
        - --bpf-root=/host/bpf
        - --fast-path=auto
        - --dataplane=nftables
        - --transport=tunnel
        - --tunnel-port=8479
        - --service-proxy=true
        - "--load-balancer-class=edgelb.io/edge"
        - --serve-classless=false
        - --masquerade-all=false
        - --mark-mask=0x3f
        - --masquerade-bit=6
        - --owner-bit=12
        - --replication=true
        - --replication-port=8480
        - --pin-flows=true
        - --drain-delay=10s
        - --conntrack-max-per-core=0
        - --conntrack-min=0
        - --conntrack-tcp-timeout-established=0s
        - --conntrack-tcp-timeout-close-wait=0s
        - --conntrack-udp-timeout=0s
        - --conntrack-udp-timeout-stream=0s
        - --verbosity=0
        env:
        - name: NODE_NAME
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        - name: NODE_IP
          valueFrom: {fieldRef: {fieldPath: status.hostIP}}
        - name: POD_NAMESPACE
          valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
        ports:
        - {name: metrics, containerPort: 8481}
        readinessProbe:
          httpGet: {path: /readyz, port: metrics}
          periodSeconds: 2
          timeoutSeconds: 2
        livenessProbe:
          httpGet: {path: /livez, port: metrics}
          initialDelaySeconds: 10
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          runAsUser: 0
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL], add: [NET_ADMIN, NET_RAW, BPF]}
        volumeMounts:
        - {name: sysctl, mountPath: /host/sysctl-net}
        - {name: xtables-lock, mountPath: /run/xtables.lock}
        - {name: bpf, mountPath: /host/bpf}
      volumes:
      - name: sysctl
        hostPath: {path: /proc/sys/net, type: Directory}
      - name: xtables-lock
        hostPath: {path: /run/xtables.lock, type: FileOrCreate}
      - name: bpf
        hostPath: {path: /sys/fs/bpf, type: Directory}
