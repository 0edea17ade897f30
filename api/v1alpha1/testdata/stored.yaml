# Objects as the first release stores them, with every field set. Never edit this file:
# each later release must read all of it, and the API server must keep all of it.
apiVersion: edgelb.io/v1alpha1
kind: EdgeService
metadata: {name: web, namespace: default}
spec:
  backends: [{service: web, weight: 90}, {service: web-next, weight: 0}]
  ports:
  - {name: http, protocol: TCP, port: 80, servicePort: http}
  - {name: https, protocol: TCP, port: 443, servicePort: 8443}
  - {name: rtp, protocol: UDP, port: 10000, endPort: 20000}
  mode: DNAT
  announceFrom: AllEdges
  pool: public
  addresses: [203.0.113.10, "2001:db8:100::10"]
  ipFamilies: [IPv4, IPv6]
  sharingKey: front
  sourceRanges: [198.51.100.0/24]
  sessionAffinity: {timeoutSeconds: 600}
  healthCheck: {type: HTTP, port: admin, path: /healthz, intervalMilliseconds: 500, failureThreshold: 3}
  limits: {newConnectionsPerSourcePerSecond: 100, connectionsPerSource: 1000, synProxy: true}
  connectionTracking: Enabled
status:
  observedGeneration: 1
  addresses: [{ip: 203.0.113.10, pool: public}, {ip: "2001:db8:100::10", pool: public}]
  ports: [{protocol: TCP, port: 80}, {protocol: TCP, port: 443}, {protocol: UDP, port: 10000, endPort: 20000}]
  requestedPool: public
  sharingKey: front
  readyEndpoints: 3
  announcingEdges: 2
  summary: {addresses: "203.0.113.10,2001:db8:100::10", ports: "80/TCP,443/TCP,10000-20000/UDP"}
  conditions:
  - {type: Ready, status: "True", reason: Ready, message: traffic can flow, observedGeneration: 1, lastTransitionTime: "2026-01-01T00:00:00Z"}
---
apiVersion: edgelb.io/v1alpha1
kind: EdgePool
metadata: {name: public}
spec:
  addresses: [203.0.113.0/24, 192.0.2.10-192.0.2.20, "2001:db8:100::/120"]
  autoAssign: false
  priority: 10
  sharing: AnyNamespace
  namespaceSelector: {matchLabels: {team: web}}
  nodeSelector: {matchExpressions: [{key: rack, operator: In, values: [a, b]}]}
  advertisements:
  - {routes: Hosts, communities: ["65000:100", "4200000000:1:2"], localPref: 0, peerSelector: {matchLabels: {tier: core}}, nodeSelector: {}}
  - {routes: Ranges, localPref: 4294967295}
status:
  observedGeneration: 1
  used: 2
  total: 523
  conditions:
  - {type: Ready, status: "True", reason: Ready, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
---
apiVersion: edgelb.io/v1alpha1
kind: EdgePool
metadata: {name: silent}
spec: {addresses: [192.0.2.99], autoAssign: true, sharing: SameNamespace, advertisements: []}
status: {observedGeneration: -1, used: 0, total: 1}
---
apiVersion: edgelb.io/v1alpha1
kind: EdgePeer
metadata: {name: rack1}
spec:
  address: 10.0.1.1
  port: 1179
  asn: 4200000000
  localASN: 65010
  nodeSelector: {matchLabels: {rack: a}}
  sourceInterface: eth0
  passwordSecretRef: {name: rack1, key: password}
  holdTimeSeconds: 9
  multihopTTL: 2
  gracefulRestart: {restartTimeSeconds: 120}
  linkBandwidth: true
  serviceRanges: {communities: ["65000:7"]}
status:
  observedGeneration: 1
  edges: 2
  established: 1
  conditions:
  - {type: Degraded, status: "True", reason: SessionDown, message: the session is down on edge2, lastTransitionTime: "2026-01-01T00:00:00Z"}
---
apiVersion: edgelb.io/v1alpha1
kind: EdgePeer
metadata: {name: racks}
spec:
  defaultGateway: {ipFamily: IPv6, interface: eth1}
  asn: 65000
  localASN: 65000
  holdTimeSeconds: 90
  bfd: {intervalMilliseconds: 300, multiplier: 3}
  serviceRanges: {}
status: {observedGeneration: 1, edges: 0, established: 0}
---
apiVersion: edgelb.io/v1alpha1
kind: EdgeNode
metadata: {name: edge1}
spec: {role: Edge, id: 1}
status:
  dataplane: nftables
  transport: tunnel
  version: v0.1.0
  httpPort: 8481
  programmed: [203.0.113.10-203.0.113.12, "2001:db8:100::10"]
  announced: [203.0.113.10]
  sessions:
  - {peer: rack1, address: 10.0.1.1, state: Established, since: "2026-01-01T00:00:00Z", routes: 2, lastError: the hold timer expired, bfd: Up}
  unreachable: [worker2]
  cutOff: true
  drain: Blocked
  drainMessage: no other edge announces 203.0.113.10
  problems:
  - {kind: EdgeService, namespace: default, name: web, reason: Unsupported, message: mode Direct needs nftables, blocking: true}
  checks: [{name: forwarding, ok: false, message: net.ipv4.ip_forward is 0}]
  conditions:
  - {type: Ready, status: "True", reason: Ready, message: "", lastTransitionTime: "2026-01-01T00:00:00Z"}
