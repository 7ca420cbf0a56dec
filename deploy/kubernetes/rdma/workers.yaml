apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-worker
spec:
  template:
    spec:
      containers:
        - name: muster
          resources:
            # The name is whatever the nodes' device plugin advertises.
            limits: {rdma/rdma_shared_device_a: 1}
