# Gives GPU workers the node's InfiniBand or RoCE adapters. The nodes need an RDMA device plugin,
# and a container runtime with no limit on locked memory.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: workers.yaml
