# Stored by the operator of 0.1.0, and recorded by TestUpgradeOfGrants. Do not edit.
apiVersion: edgelb.io/v1alpha1
kind: EdgePool
metadata:
  name: released
spec:
  addresses:
  - 10.30.0.1-10.30.0.9
  - fd00:30::1
  autoAssign: true
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: released
  sharing: SameNamespace
status:
  conditions:
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: services can take addresses from the pool
    observedGeneration: 1
    reason: Ready
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'no address is left to assign in IPv6: add addresses; no ready node is
      an edge: label one edgelb.io/edge=true'
    observedGeneration: 1
    reason: PoolExhausted
    status: "True"
    type: Degraded
  observedGeneration: 1
  total: 10
  used: 3
---
apiVersion: edgelb.io/v1alpha1
kind: EdgePool
metadata:
  name: released-shrunk
spec:
  addresses:
  - 10.30.1.2
  autoAssign: false
  sharing: SameNamespace
status:
  conditions:
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: services can take addresses from the pool
    observedGeneration: 2
    reason: Ready
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'services keep 10.30.1.1, which the pool no longer has: put the addresses
      back, or move those services; no ready node is an edge: label one edgelb.io/edge=true'
    observedGeneration: 2
    reason: AddressesOutsidePool
    status: "True"
    type: Degraded
  observedGeneration: 2
  total: 1
  used: 0
---
apiVersion: v1
kind: Service
metadata:
  name: dual
  namespace: released
spec:
  allocateLoadBalancerNodePorts: true
  externalTrafficPolicy: Cluster
  internalTrafficPolicy: Cluster
  ipFamilies:
  - IPv4
  - IPv6
  ipFamilyPolicy: RequireDualStack
  loadBalancerClass: edgelb.io/edge
  ports:
  - port: 80
    protocol: TCP
    targetPort: 80
  sessionAffinity: None
  type: LoadBalancer
status:
  conditions:
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'Service dual has no ready endpoint: check its selector and its pods'
    reason: NoEndpoints
    status: "False"
    type: edgelb.io/Ready
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: holds 10.30.0.1, fd00:30::1
    reason: Allocated
    status: "True"
    type: edgelb.io/Allocated
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'Service dual has no ready endpoint: check its selector and its pods'
    reason: NoEndpoints
    status: "False"
    type: edgelb.io/BackendsReady
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'no ready node is an edge: label one edgelb.io/edge=true'
    reason: NoEdges
    status: "False"
    type: edgelb.io/Programmed
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'no ready node is an edge: label one edgelb.io/edge=true'
    reason: NoEdges
    status: "False"
    type: edgelb.io/Announced
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: granted from pools "released,released", for requested pool "" and sharing
      key ""
    reason: Accepted
    status: "True"
    type: edgelb.io/Accepted
  loadBalancer:
    ingress:
    - ip: 10.30.0.1
      ipMode: VIP
      ports:
      - port: 80
        protocol: TCP
    - ip: fd00:30::1
      ipMode: VIP
      ports:
      - port: 80
        protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  annotations:
    metallb.io/address-pool: released-gone
  name: gone
  namespace: released
spec:
  allocateLoadBalancerNodePorts: true
  externalTrafficPolicy: Cluster
  internalTrafficPolicy: Cluster
  ipFamilies:
  - IPv4
  ipFamilyPolicy: SingleStack
  loadBalancerClass: edgelb.io/edge
  ports:
  - port: 80
    protocol: TCP
    targetPort: 80
  sessionAffinity: None
  type: LoadBalancer
status:
  conditions:
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'Service gone has no ready endpoint: check its selector and its pods'
    reason: NoEndpoints
    status: "False"
    type: edgelb.io/Ready
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: holds 10.30.2.1
    reason: Allocated
    status: "True"
    type: edgelb.io/Allocated
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'Service gone has no ready endpoint: check its selector and its pods'
    reason: NoEndpoints
    status: "False"
    type: edgelb.io/BackendsReady
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'no ready node is an edge: label one edgelb.io/edge=true'
    reason: NoEdges
    status: "False"
    type: edgelb.io/Programmed
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'no ready node is an edge: label one edgelb.io/edge=true'
    reason: NoEdges
    status: "False"
    type: edgelb.io/Announced
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: granted from pools "released-gone", for requested pool "released-gone"
      and sharing key ""
    reason: Accepted
    status: "True"
    type: edgelb.io/Accepted
  - lastTransitionTime: "2026-12-29T14:10:19Z"
    message: 'EdgePool released-gone is gone, so the service keeps 10.30.2.1, announced
      as a host route to every peer: put it back, or ask for another pool or address'
    reason: AddressesOutsidePool
    status: "True"
    type: edgelb.io/Degraded
  loadBalancer:
    ingress:
    - ip: 10.30.2.1
      ipMode: VIP
      ports:
      - port: 80
        protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  annotations:
    edgelb.io/sharing-key: 'a "key", with: 100%'
  name: mail
  namespace: released
spec:
  allocateLoadBalancerNodePorts: true
  externalTrafficPolicy: Cluster
  internalTrafficPolicy: Cluster
  ipFamilies:
  - IPv4
  ipFamilyPolicy: SingleStack
  loadBalancerClass: edgelb.io/edge
  ports:
  - port: 25
    protocol: TCP
    targetPort: 25
  sessionAffinity: None
  type: LoadBalancer
status:
  conditions:
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'Service mail has no ready endpoint: check its selector and its pods'
    reason: NoEndpoints
    status: "False"
    type: edgelb.io/Ready
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: holds 10.30.0.2
    reason: Allocated
    status: "True"
    type: edgelb.io/Allocated
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'Service mail has no ready endpoint: check its selector and its pods'
    reason: NoEndpoints
    status: "False"
    type: edgelb.io/BackendsReady
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'no ready node is an edge: label one edgelb.io/edge=true'
    reason: NoEdges
    status: "False"
    type: edgelb.io/Programmed
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'no ready node is an edge: label one edgelb.io/edge=true'
    reason: NoEdges
    status: "False"
    type: edgelb.io/Announced
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'granted from pools "released", for requested pool "" and sharing key
      "a \"key\", with: 100%"'
    reason: Accepted
    status: "True"
    type: edgelb.io/Accepted
  loadBalancer:
    ingress:
    - ip: 10.30.0.2
      ipMode: VIP
      ports:
      - port: 25
        protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  annotations:
    edgelb.io/addresses: 10.30.0.2
    edgelb.io/sharing-key: refused
  name: rekeyed
  namespace: released
spec:
  allocateLoadBalancerNodePorts: true
  externalTrafficPolicy: Cluster
  internalTrafficPolicy: Cluster
  ipFamilies:
  - IPv4
  ipFamilyPolicy: SingleStack
  loadBalancerClass: edgelb.io/edge
  ports:
  - port: 80
    protocol: TCP
    targetPort: 80
  sessionAffinity: None
  type: LoadBalancer
status:
  conditions:
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: '10.30.0.2 is held by Service released/mail: ask for another address,
      or give both one sharing key'
    reason: AddressTaken
    status: "False"
    type: edgelb.io/Ready
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: '10.30.0.2 is held by Service released/mail: ask for another address,
      or give both one sharing key'
    reason: AddressTaken
    status: "False"
    type: edgelb.io/Allocated
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'Service rekeyed has no ready endpoint: check its selector and its pods'
    reason: NoEndpoints
    status: "False"
    type: edgelb.io/BackendsReady
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'no ready node is an edge: label one edgelb.io/edge=true'
    reason: NoEdges
    status: "False"
    type: edgelb.io/Programmed
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'no ready node is an edge: label one edgelb.io/edge=true'
    reason: NoEdges
    status: "False"
    type: edgelb.io/Announced
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'granted from pools "released", for requested pool "" and sharing key
      "a \"key\", with: 100%"'
    reason: Accepted
    status: "True"
    type: edgelb.io/Accepted
  loadBalancer:
    ingress:
    - ip: 10.30.0.2
      ipMode: VIP
      ports:
      - port: 80
        protocol: TCP
---
apiVersion: v1
kind: Service
metadata:
  annotations:
    edgelb.io/pool: released-shrunk
  name: shrunk
  namespace: released
spec:
  allocateLoadBalancerNodePorts: true
  externalTrafficPolicy: Cluster
  internalTrafficPolicy: Cluster
  ipFamilies:
  - IPv4
  ipFamilyPolicy: SingleStack
  loadBalancerClass: edgelb.io/edge
  ports:
  - port: 80
    protocol: TCP
    targetPort: 80
  sessionAffinity: None
  type: LoadBalancer
status:
  conditions:
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'Service shrunk has no ready endpoint: check its selector and its pods'
    reason: NoEndpoints
    status: "False"
    type: edgelb.io/Ready
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: holds 10.30.1.1
    reason: Allocated
    status: "True"
    type: edgelb.io/Allocated
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'Service shrunk has no ready endpoint: check its selector and its pods'
    reason: NoEndpoints
    status: "False"
    type: edgelb.io/BackendsReady
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'no ready node is an edge: label one edgelb.io/edge=true'
    reason: NoEdges
    status: "False"
    type: edgelb.io/Programmed
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: 'no ready node is an edge: label one edgelb.io/edge=true'
    reason: NoEdges
    status: "False"
    type: edgelb.io/Announced
  - lastTransitionTime: "2026-12-29T14:10:18Z"
    message: granted from pools "released-shrunk", for requested pool "released-shrunk"
      and sharing key ""
    reason: Accepted
    status: "True"
    type: edgelb.io/Accepted
  - lastTransitionTime: "2026-12-29T14:10:19Z"
    message: 'EdgePool released-shrunk no longer has 10.30.1.1, which the service
      keeps: put it back, or ask for another pool or address'
    reason: AddressesOutsidePool
    status: "True"
    type: edgelb.io/Degraded
  loadBalancer:
    ingress:
    - ip: 10.30.1.1
      ipMode: VIP
      ports:
      - port: 80
        protocol: TCP
