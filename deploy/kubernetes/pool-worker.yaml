# Runs the flows. Keep to one: runs of a contract exclude each other by a lock in the project folder.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: mlpipe-pool-worker
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: mlpipe-pool-worker}
  template:
    metadata:
      labels: {app: mlpipe-pool-worker}
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: pool-worker
          image: mlpipe:local
          args: [prefect, worker, start, --pool, mlpipe, --type, process, --install-policy, never]
          env:
            - {name: DASK_SCHEDULER_ADDRESS, value: "tls://mlpipe-scheduler:8786"}
          envFrom:
            - configMapRef: {name: mlpipe-dask}
            - secretRef: {name: mlpipe-storage}
            - secretRef: {name: mlpipe-servers}
          resources:
            requests: {cpu: 500m, memory: 3Gi}
            limits: {memory: 3Gi}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: project, mountPath: /project}
      volumes:
        - name: tls
          secret: {secretName: mlpipe-dask-tls}
        - name: project
          persistentVolumeClaim: {claimName: mlpipe-project}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: mlpipe-project
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
