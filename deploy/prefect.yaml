# The deployments of one contract, for a process work pool named mlpipe. docs/deploy.md has the steps.
#   MLPIPE_NAME=readmission MLPIPE_CONTRACT=/project/readmission.yaml \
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
    entrypoint: mlpipe.flows.retrain.retrain
    # A tick that finds the last one still running is dropped, so ticks cannot pile up.
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}
    triggers:
      - type: event
        expect: [mlpipe.data.arrived, mlpipe.monitor.failure]
        match:
          prefect.resource.id: "mlpipe.model.{{ $MLPIPE_NAME }}"

  - <<: *common
    entrypoint: mlpipe.flows.score.score_new
    concurrency_limit: {limit: 1, collision_strategy: CANCEL_NEW}

  - <<: *common
    entrypoint: mlpipe.flows.score.score

  # Last, since its step gives retrain and score-new the schedules of the contract.
  - <<: *common
    entrypoint: mlpipe.flows.train.train
    push:
      - mlpipe.flows.deployments.apply_schedules:
          contract: "{{ $MLPIPE_CONTRACT }}"
          name: "{{ $MLPIPE_NAME }}"
