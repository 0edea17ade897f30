---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: edgelb-agent
rules:
- apiGroups:
  - ""
  resources:
  - nodes
  - services
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
  - patch
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
  - watch
- apiGroups:
  - edgelb.io
  resources:
  - edgegrants
  - edgenodes
  - edgepeers
  - edgepools
  - edgeservices
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - edgelb.io
  resources:
  - edgenodes/status
  verbs:
  - patch
  - update
- apiGroups:
  - edgelb.io
  resources:
  - edgequeries
  verbs:
  - list
  - watch
- apiGroups:
  - networking.k8s.io
  resources:
  - servicecidrs
  verbs:
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: edgelb-agent
  namespace: edgelb-system
rules:
- apiGroups:
  - ""
  resources:
  - secrets
  verbs:
  - list
  - watch
