apiVersion: edgelb.io/v1alpha1
kind: EdgeService
metadata:
  name: web
spec:
  backends:
  - service: web
