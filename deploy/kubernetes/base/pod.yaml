# What the pods of both daemons have in common. The kind and the name here are ignored.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector: {kubernetes.io/os: linux, kubernetes.io/arch: amd64}
      securityContext:
        runAsNonRoot: true
        runAsUser: 7470
        runAsGroup: 7470
        fsGroup: 7470
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: muster
          envFrom:
            - configMapRef: {name: muster-settings}
            - secretRef: {name: muster-s3, optional: true}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          # The kubelet's probes have no TLS, so they get a port that serves nothing else.
          startupProbe:
            grpc: {port: 7472}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            grpc: {port: 7472}
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 7472}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: tls, mountPath: /etc/muster/tls, readOnly: true}
            - {name: tokens, mountPath: /etc/muster/tokens, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
