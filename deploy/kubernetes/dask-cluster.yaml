# A Dask cluster of plain Deployments. docs/deploy.md lists the secrets that it needs.
# Dask's operator rolls out no new image, and scales down only through a dashboard port that has no login.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlpipe-scheduler
spec:
  replicas: 1
  strategy: {type: Recreate}  # two releases must not share a cluster
  selector:
    matchLabels: {app: mlpipe-scheduler}
  template:
    metadata:
      labels: {app: mlpipe-scheduler}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: scheduler
          image: mlpipe:local
          # The dashboard has no login, so it stays on the pod's loopback: reach it with kubectl port-forward.
          args: [dask, scheduler, --protocol, tls, --port, "8786", --dashboard-address, "127.0.0.1:8787"]
          envFrom:
            - configMapRef: {name: mlpipe-dask}
          ports:
            - {name: tcp-comm, containerPort: 8786}
          readinessProbe:
            tcpSocket: {port: tcp-comm}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: mlpipe-dask-tls}
---
apiVersion: v1
kind: Service
metadata:
  name: mlpipe-scheduler
spec:
  type: ClusterIP
  selector: {app: mlpipe-scheduler}
  ports:
    - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlpipe-worker
spec:
  replicas: 2
  strategy: {type: Recreate}  # two releases must not share a cluster
  selector:
    matchLabels: {app: mlpipe-worker}
  template:
    metadata:
      labels: {app: mlpipe-worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: worker
          image: mlpipe:local
          args:
            [dask, worker, "tls://mlpipe-scheduler:8786", --nthreads, "1", --memory-limit, 4GB,
             --no-dashboard, --dashboard-address, "127.0.0.1:8790"]
          envFrom:
            - configMapRef: {name: mlpipe-dask}
            - secretRef: {name: mlpipe-storage}
          resources:
            requests: {cpu: "1", memory: 4500M}
            limits: {memory: 4500M}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret: {secretName: mlpipe-dask-tls}
