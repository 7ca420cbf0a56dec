# For IRSA, annotate it with eks.amazonaws.com/role-arn. For Pod Identity, associate it with a role.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: muster
  labels: {app.kubernetes.io/name: muster}
  annotations: {eks.amazonaws.com/sts-regional-endpoints: "true"}
# EKS mounts a token of its own. The daemons have no use for Kubernetes's API.
automountServiceAccountToken: false
