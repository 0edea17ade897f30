apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- edgepool.yaml
- edgepeer.yaml
- edgeservice.yaml
- loadbalancer.yaml
