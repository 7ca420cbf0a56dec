# Lets both daemons reach S3 with an IAM role in place of keys, by IRSA or by EKS Pod Identity.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: muster
resources:
  - account.yaml
  - network.yaml
patches:
  - target: {kind: Deployment|StatefulSet, labelSelector: app.kubernetes.io/name=muster}
    patch: |-
      - {op: add, path: /spec/template/spec/serviceAccountName, value: muster}
