# Prefect and MLflow on PostgreSQL, S3-compatible storage, and a Dask cluster. docs/deploy.md has the steps.
# Passwords come from .env, which ./make-secrets writes. Ports are published on the host's loopback only.
name: mlpipe

x-storage: &storage
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?run deploy/make-secrets}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?run deploy/make-secrets}
  AWS_ENDPOINT_URL: http://storage:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

x-dask: &dask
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

x-prefect-client: &prefect-client
  PREFECT_API_URL: http://prefect:4200/api
  PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?run deploy/make-secrets}

x-mlpipe: &mlpipe
  image: mlpipe:local
  pull_policy: never
  init: true
  restart: unless-stopped

x-patience: &patience
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 2m

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlpipe
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets}
    volumes:
      - postgres:/var/lib/postgresql
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host=127.0.0.1, --username=mlpipe]

  storage:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway asks for a key, so only it listens beyond the container.
    command: server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -volume.max=0
      -master.volumeSizeLimitMB=1024 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment: *storage
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["storage:/data"]
    healthcheck:
      <<: *patience
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  prefect:
    <<: *mlpipe
    build: {context: .., dockerfile: deploy/Dockerfile}
    pull_policy: build
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://mlpipe:${POSTGRES_PASSWORD:?run deploy/make-secrets}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?run deploy/make-secrets}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/mlpipe/ui
      # On disk, so that a killed run's slot still expires after the server restarts.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
    ports: ["127.0.0.1:4200:4200"]
    volumes: ["prefect:/home/mlpipe"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]

  mlflow:
    <<: *mlpipe
    command: mlflow server --host 0.0.0.0 --port 5000 --workers 1 --app-name basic-auth
      --backend-store-uri postgresql+psycopg2:///mlflow --artifacts-destination s3://mlpipe/mlflow
    environment:
      <<: *storage
      PGHOST: postgres
      PGUSER: mlpipe
      PGPASSWORD: ${POSTGRES_PASSWORD:?run deploy/make-secrets}
      MLFLOW_AUTH_CONFIG_PATH: /deploy/mlflow-auth.ini
      MLFLOW_AUTH_ADMIN_PASSWORD: ${MLFLOW_PASSWORD:?run deploy/make-secrets}
      MLFLOW_FLASK_SERVER_SECRET_KEY: ${MLFLOW_SECRET_KEY:?run deploy/make-secrets}
      MLFLOW_SERVER_ALLOWED_HOSTS: mlflow:5000,localhost:*,127.0.0.1:*,${MLFLOW_PUBLIC_HOST:-localhost}
      MLFLOW_SERVER_CORS_ALLOWED_ORIGINS: https://${MLFLOW_PUBLIC_HOST:-localhost}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: {condition: service_healthy}
      storage: {condition: service_healthy}
      prefect: {condition: service_started}  # which builds the image
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:5000/health')"]

  dask-scheduler:
    <<: *mlpipe
    command: dask scheduler --protocol tls --port 8786 --dashboard-address 0.0.0.0:8787
    environment: *dask
    ports: ["127.0.0.1:8787:8787"]
    volumes: ["./secrets/tls:/tls:ro"]
    depends_on:
      prefect: {condition: service_started}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]

  dask-worker:
    <<: *mlpipe
    command: dask worker tls://dask-scheduler:8786 --nthreads 1 --memory-limit ${WORKER_MEMORY:-4GB}
      --no-dashboard --dashboard-address 127.0.0.1:8790
    environment:
      <<: [*dask, *storage]
    volumes: ["./secrets/tls:/tls:ro"]
    deploy:
      replicas: ${WORKERS:-2}
    depends_on:
      dask-scheduler: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 8790))"]

  # Runs the flows. Keep to one: runs of a contract exclude each other by a lock in the project folder.
  pool-worker:
    <<: *mlpipe
    command: prefect worker start --pool mlpipe --type process --install-policy never --with-healthcheck
    user: ${PROJECT_UID:-1000}
    environment:
      <<: [*dask, *storage, *prefect-client]
      HOME: /tmp
      USER: mlpipe
      PREFECT_WORKER_WEBSERVER_HOST: 127.0.0.1
      DASK_SCHEDULER_ADDRESS: tls://dask-scheduler:8786
      MLFLOW_TRACKING_URI: http://mlflow:5000
      MLFLOW_TRACKING_USERNAME: admin
      MLFLOW_TRACKING_PASSWORD: ${MLFLOW_PASSWORD:?run deploy/make-secrets}
    working_dir: /project
    volumes:
      - ./secrets/tls:/tls:ro
      - ${PROJECT:?set PROJECT to the folder of the contracts}:/project
    depends_on:
      prefect: {condition: service_healthy}
      mlflow: {condition: service_healthy}
      dask-worker: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]

volumes:
  postgres:
  storage:
  prefect:
