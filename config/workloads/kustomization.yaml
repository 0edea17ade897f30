apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- operator.yaml
- agent.yaml
- services.yaml
- policy.yaml
