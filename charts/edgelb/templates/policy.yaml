{{- if and (include "edgelb.enabled" .) .Values.admissionPolicy.enabled -}}
# RBAC cannot tie a DaemonSet's pod to its node, but the pod's token names that node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: edgelb-agent
  {{- include "edgelb.metadata" (dict "root" .) | nindent 2 }}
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
  {{- include "edgelb.metadata" (dict "root" .) | nindent 2 }}
spec:
  policyName: edgelb-agent
  validationActions: [Deny]
{{- end }}
