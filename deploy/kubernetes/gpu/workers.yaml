apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-worker
spec:
  template:
    spec:
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: muster
          image: muster-cuda:0.1.0
          # A worker drives every GPU that it is given.
          resources:
            requests: {cpu: 4, memory: 16Gi, ephemeral-storage: 10Gi}
            limits: {cpu: 4, memory: 16Gi, nvidia.com/gpu: 1}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # NCCL needs more than a container's usual 64 MiB.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
