apiVersion: v2
name: edgelb
description: An edge load balancer for Kubernetes that keeps the client's address and its connections
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.33.0-0"
home: https://github.com/edgelb/edgelb
sources: [https://github.com/edgelb/edgelb]
keywords: [load-balancer, bgp, nftables, kube-proxy]
annotations:
  artifacthub.io/license: Apache-2.0
