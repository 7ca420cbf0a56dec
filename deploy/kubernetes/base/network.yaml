# Closes every pod, but for DNS and for S3 over HTTPS. The others open more.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: muster
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: muster}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {muster/monitoring: "true"}
      ports: [{port: metrics}]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53}]
    - ports: [{port: 443}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: muster-coordinator
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: coordinator}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: worker}
      ports: [{port: grpc}]
    - from:
        - namespaceSelector:
            matchLabels: {muster/client: "true"}
      ports: [{port: grpc}, {port: metrics}]
---
# Gloo and NCCL use any free port. NCCL has no credentials or encryption: only this guards it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: muster-worker
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: worker}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: worker}
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: worker}
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/component: coordinator}
      ports: [{port: grpc}]
