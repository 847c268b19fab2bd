# The deployments of one contract, for a process work pool named mlpipe. docs/deploy.md has the steps.
#   MLPIPE_NAME=readmission MLPIPE_CONTRACT=/project/readmission.yaml MLPIPE_CRON='*/10 * * * *' \
#     prefect --no-prompt deploy --all --prefect-file deploy/prefect.yaml
name: mlpipe

# The flows come from the installed package, so there is no code to fetch.
pull:
  - prefect.deployments.steps.set_working_directory:
      directory: /

definitions:
  common: &common
    name: "{{ $MLPIPE_NAME }}"
    tags: [mlpipe]
    work_pool: {name: mlpipe}
    parameters:
      contract: "{{ $MLPIPE_CONTRACT }}"  # an absolute path on the pool's worker

deployments:
  - <<: *common
    entrypoint: mlpipe.flows.train.train

  - <<: *common
    entrypoint: mlpipe.flows.retrain.retrain
    # A tick that finds the last one still running is dropped, so ticks cannot pile up.
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    schedules:
      - cron: "{{ $MLPIPE_CRON }}"
    triggers:
      - type: event
        expect: [mlpipe.data.arrived]
        match:
          prefect.resource.id: "mlpipe.model.{{ $MLPIPE_NAME }}"

  - <<: *common
    entrypoint: mlpipe.flows.score.score
