# kubectl apply --kustomize deploy/kubernetes
#
# docs/kubernetes.md says how to give it an image, a token and data.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - token.yaml
  - coordinator.yaml
  - workers.yaml
  - ps.yaml

patches:
  - path: every-pod.yaml
    target:
      kind: Deployment|StatefulSet

labels:
  - pairs:
      app.kubernetes.io/name: opmesh
    includeSelectors: true
