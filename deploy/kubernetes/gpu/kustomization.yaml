apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [../base]
patches:
  - path: workers.yaml
  # NCCL cannot be encrypted. The NetworkPolicy muster-worker is what keeps its traffic private.
  - target: {kind: Deployment, name: muster-worker}
    patch: |-
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --trusted-network}
