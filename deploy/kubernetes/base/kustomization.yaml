apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: muster
labels:
  - pairs: {app.kubernetes.io/name: muster}
    includeSelectors: true
resources:
  - namespace.yaml
  - coordinator.yaml
  - workers.yaml
  - network.yaml
configMapGenerator:
  # The environment of both daemons.
  - name: muster-settings
    literals:
      - DATA_ROOT=s3://muster/data
      - OUTPUT_ROOT=s3://muster/runs
      - AWS_REGION=us-east-1
      - AWS_EC2_METADATA_DISABLED=true
patches:
  - path: pod.yaml
    target: {kind: Deployment|StatefulSet}
