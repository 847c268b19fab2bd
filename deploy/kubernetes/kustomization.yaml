apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [dask-config.yaml, dask-cluster.yaml, pool-worker.yaml]
images:
  - name: mlpipe
    newName: mlpipe  # where you pushed the image of deploy/Dockerfile
    newTag: local
