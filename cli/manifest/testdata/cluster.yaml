# One edge, one worker, and a service with two pods.
apiVersion: v1
kind: Node
metadata:
  name: edge1
  labels: {edgelb.io/edge: "true"}
spec:
  podCIDR: 10.244.1.0/24
status:
  addresses: [{type: InternalIP, address: 10.0.1.10}]
---
apiVersion: v1
kind: Node
metadata:
  name: worker1
spec:
  podCIDR: 10.244.11.0/24
status:
  addresses: [{type: InternalIP, address: 10.0.11.10}]
---
apiVersion: edgelb.io/v1alpha1
kind: EdgePool
metadata:
  name: public
spec:
  addresses: [203.0.113.0/24]
  advertisements:
  - communities: ["65000:100"]
---
apiVersion: edgelb.io/v1alpha1
kind: EdgePeer
metadata:
  name: rack1
spec:
  address: 10.0.1.1
  asn: 4200000001
  localASN: 65010
---
apiVersion: edgelb.io/v1alpha1
kind: EdgeService
metadata:
  name: web
spec:
  backends:
  - service: web
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  clusterIP: 10.96.0.80
  ports:
  - {name: http, port: 80, targetPort: 8080}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: web-1
  labels: {kubernetes.io/service-name: web}
addressType: IPv4
ports:
- {name: http, port: 8080}
endpoints:
- {addresses: [10.244.11.2], nodeName: worker1}
- {addresses: [10.244.11.3], nodeName: worker1}
