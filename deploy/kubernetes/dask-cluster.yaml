# A Dask cluster for the Dask Kubernetes operator. docs/deploy.md lists the secrets that it needs.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: mlpipe
spec:
  scheduler:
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
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: mlpipe
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      containers:
        - name: worker
          image: mlpipe:local
          args:
            [dask, worker, "tls://mlpipe-scheduler:8786", --name, $(DASK_WORKER_NAME), --nthreads, "1",
             --memory-limit, 4GB, --no-dashboard, --dashboard-address, "127.0.0.1:8790"]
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
