apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- namespace.yaml
- ../crd
- ../rbac
- ../workloads
# Name the image that you pushed:
# images:
# - {name: edgelb, newName: registry.example.com/edgelb}
