apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-worker
spec:
  template:
    spec:
      containers:
        - name: muster
          # A worker takes its number of devices and threads from the CPU limit.
          resources:
            requests: {cpu: 4, memory: 8Gi, ephemeral-storage: 10Gi}
            limits: {cpu: 4, memory: 8Gi}
