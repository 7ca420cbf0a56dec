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
          # Ask for all GPUs of a node. NCCL takes two pods for two hosts, and so would use no NVLink
          # between them.
          resources:
            requests: {cpu: 32, memory: 256Gi, ephemeral-storage: 10Gi}
            limits: {cpu: 32, memory: 256Gi, nvidia.com/gpu: 8}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # NCCL needs more than a container's usual 64 MiB. What it uses counts as the pod's memory.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 16Gi}
