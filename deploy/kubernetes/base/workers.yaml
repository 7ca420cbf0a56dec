apiVersion: apps/v1
kind: Deployment
metadata:
  name: muster-worker
spec:
  # `replicas` is left out, so that `kubectl apply` does not undo `kubectl scale`.
  strategy:
    # One at a time, so that the others keep the job's state; and with no spare GPU needed.
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  minReadySeconds: 30
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: {app.kubernetes.io/component: worker}
    spec:
      # Longer than --drain-timeout.
      terminationGracePeriodSeconds: 60
      containers:
        - name: muster
          image: muster:0.1.0
          command: [muster-worker]
          args:
            - --coordinator=muster-coordinator:7470
            - --name=$(POD_NAME)
            - --peer-host=$(POD_IP)
            - --listen=none
            - --http=0.0.0.0:7471
            - --health-listen=0.0.0.0:7472
            - --drain-timeout=50s
            - --tls-ca=/etc/muster/tls/ca.crt
            - --tls-cert=/etc/muster/tls/tls.crt
            - --tls-key=/etc/muster/tls/tls.key
            - --token-file=/etc/muster/tokens/worker.token
            - --reader-token-file=/etc/muster/tokens/reader.token
            - --data-root=$(DATA_ROOT)
            - --output-root=$(OUTPUT_ROOT)
            - --log-format=json
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: metrics, containerPort: 7471}
            - {name: health, containerPort: 7472}
      volumes:
        - name: tls
          secret: {secretName: muster-worker-tls, defaultMode: 0440}
        - name: tokens
          secret: {secretName: muster-worker-tokens, defaultMode: 0440}
---
# The coordinator has no budget: with one replica it would block every drain of its node.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: muster-worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: worker}
