# Generated from charts/edgelb by hack/generate. Do not edit.
---
# RBAC cannot tie a DaemonSet's pod to its node, but the pod's token names that node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: edgelb-agent
  labels:
    app.kubernetes.io/instance: edgelb
    app.kubernetes.io/name: edgelb
    app.kubernetes.io/version: 0.1.0
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [edgelb.io], apiVersions: ["*"], resources: [edgenodes, edgenodes/status], operations: [UPDATE]}
  matchConditions:
  - name: agent
    # Any namespace, because kustomize cannot change one inside an expression.
    expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:edgelb-agent$')
  validations:
  - expression: request.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([])
    message: an agent may write only the EdgeNode of the node that its token is bound to
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: edgelb-agent
  labels:
    app.kubernetes.io/instance: edgelb
    app.kubernetes.io/name: edgelb
    app.kubernetes.io/version: 0.1.0
spec:
  policyName: edgelb-agent
  validationActions: [Deny]
