apiVersion: v1
kind: Service
metadata:
  name: dns
  annotations:
    edgelb.io/pool: public
spec:
  type: LoadBalancer
  loadBalancerClass: edgelb.io/edge
  allocateLoadBalancerNodePorts: false
  selector:
    app: dns
  ports:
  - {name: udp, port: 53, protocol: UDP}
  - {name: tcp, port: 53, protocol: TCP}
