# One image for Prefect, MLflow and Dask, so that all of them run the same versions.
# Build from the repository's root: docker build -f deploy/Dockerfile -t mlpipe:local .
FROM python:3.11-slim

# LightGBM needs the OpenMP runtime.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY mlpipe /source/mlpipe
COPY flows /source/flows
COPY data_contracts /source/data_contracts
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[servers]" && rm -rf /source
COPY deploy/prefect.yaml deploy/mlflow-auth.ini /deploy/

# The libraries' own commands do not import mlpipe, which would set these.
ENV DO_NOT_TRACK=1 \
    GX_ANALYTICS_ENABLED=false \
    PREFECT_SERVER_ANALYTICS_ENABLED=false \
    PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY=false \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI=""

RUN useradd --create-home --uid 1000 mlpipe
USER 1000
WORKDIR /home/mlpipe
CMD ["mlpipe", "--help"]
