# Empty on purpose: a token that came with the manifests would be known to all. No container starts until the key
# "token" is set, and applying this file again leaves that key alone.
apiVersion: v1
kind: Secret
metadata:
  name: opmesh-token
type: Opaque
