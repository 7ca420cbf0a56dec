apiVersion: v1
kind: Service
metadata:
  name: muster-coordinator
spec:
  # Workers must find a restarted coordinator at once, and not only after its probes.
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/component: coordinator}
  ports:
    - {name: grpc, port: 7470, targetPort: grpc}
    - {name: metrics, port: 7471, targetPort: metrics, appProtocol: https}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: muster-coordinator
spec:
  # Never more: each would have its own jobs.
  replicas: 1
  serviceName: muster-coordinator
  selector:
    matchLabels: {app.kubernetes.io/component: coordinator}
  template:
    metadata:
      labels: {app.kubernetes.io/component: coordinator}
    spec:
      containers:
        - name: muster
          image: muster:0.1.0
          command: [muster-coordinator]
          args:
            - --listen=0.0.0.0:7470
            - --http=0.0.0.0:7471
            - --health-listen=0.0.0.0:7472
            - --state-dir=/var/lib/muster/state
            - --tls-cert=/etc/muster/tls/tls.crt
            - --tls-key=/etc/muster/tls/tls.key
            - --token-file=/etc/muster/tokens/tokens
            - --data-root=$(DATA_ROOT)
            - --output-root=$(OUTPUT_ROOT)
            - --log-format=json
          ports:
            - {name: grpc, containerPort: 7470}
            - {name: metrics, containerPort: 7471}
            - {name: health, containerPort: 7472}
          resources:
            requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 1Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: state, mountPath: /var/lib/muster}
      volumes:
        - name: tls
          secret: {secretName: muster-coordinator-tls, defaultMode: 0440}
        - name: tokens
          secret: {secretName: muster-coordinator-tokens, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
