# Every Dask connection is encrypted, and both ends show a certificate.
apiVersion: v1
kind: ConfigMap
metadata:
  name: mlpipe-dask
data:
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /tls/ca.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /tls/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /tls/dask.key
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /tls/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /tls/dask.key
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /tls/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /tls/dask.key
  DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL: 2h  # a long fit keeps a worker from sending heartbeats
  DASK_DISTRIBUTED__SCHEDULER__WORKER_SATURATION: "1.0"  # a second task would wait behind a long fit
  DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE: "False"  # paused by memory that it cannot spill, a worker waits for ever
