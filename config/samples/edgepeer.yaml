apiVersion: edgelb.io/v1alpha1
kind: EdgePeer
metadata:
  name: top-of-rack
spec:
  defaultGateway:
    ipFamily: IPv4
  asn: 65000
  localASN: 65010
  bfd: {intervalMilliseconds: 100, multiplier: 3}
  gracefulRestart: {}
