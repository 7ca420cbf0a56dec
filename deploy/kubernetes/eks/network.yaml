# Opens the way to the node's Pod Identity agent. IRSA calls STS on port 443, which is open already.
# The instance's metadata service, which would give out the node's own role, stays closed.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: muster-pod-identity
  labels: {app.kubernetes.io/name: muster}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: muster}
  policyTypes: [Egress]
  egress:
    - to:
        - ipBlock: {cidr: 169.254.170.23/32}
        - ipBlock: {cidr: "fd00:ec2::23/128"}
      ports: [{port: 80}]
