apiVersion: v1
kind: Namespace
metadata:
  name: edgelb-system
  labels:
    # The agent uses the node's network and two of its paths.
    pod-security.kubernetes.io/enforce: privileged
