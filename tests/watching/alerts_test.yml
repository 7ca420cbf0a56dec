# For `promtool test rules`. Each alert has series that must fire it, and others that must not.
rule_files: [../../deploy/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="muster-coordinator"}', values: 1x10 0x5 1x120}
      - {series: 'muster_worker_connected{worker="away"}', values: 1x10 0x10}
      - {series: 'muster_worker_connected{worker="back"}', values: 1x15 0x2 1x10}
      - {series: 'muster_jobs{state="failed"}', values: 2x30 3x100}
      - {series: 'muster_job_step{job_name="stuck"}', values: 0+10x5 50x30}
      - {series: 'muster_job_step{job_name="paused"}', values: 50x35}
      - {series: 'muster_job_step{job_name="fine"}', values: 0+10x35}
      - {series: 'muster_job_state{job_name="stuck",state="running"}', values: 1x35}
      - {series: 'muster_job_state{job_name="paused",state="running"}', values: 0x35}
      - {series: 'muster_job_state{job_name="fine",state="running"}', values: 1x35}
      - {series: 'muster_job_state{job_name="fine",state="pending"}', values: 1x30 0x40}
      - {series: 'muster_job_state{job_name="large",state="pending"}', values: 1x70}
      - {series: 'muster_job_workers_lost_total{job_name="shaky"}', values: 0x10 1x5 2x5 3x20}
      - {series: 'muster_job_workers_lost_total{job_name="fine"}', values: 0x10 1x30}
      - {series: 'muster_job_skipped_steps{job_name="wild"}', values: 0+2x20}
      - {series: 'muster_job_skipped_steps{job_name="fine"}', values: 50x15 51x5}
      - {series: 'muster_job_checkpoints_total{job_name="unsaved"}', values: 0x70}
      - {series: 'muster_job_checkpoints_total{job_name="paused"}', values: 1x70}
      - {series: 'muster_job_checkpoints_total{job_name="fine"}', values: 0x40 1x30}
      - {series: 'muster_job_training{job_name="unsaved"}', values: 1x70}
      - {series: 'muster_job_training{job_name="paused"}', values: 0x70}
      - {series: 'muster_job_training{job_name="fine"}', values: 1x70}
      - {series: 'muster_job_straggler{job_name="fine",worker="slow"}', values: 1x20}
      - {series: 'muster_job_straggler{job_name="fine",worker="quick"}', values: 0x17 1x2}
    alert_rule_test:
      - {eval_time: 12m, alertname: MusterCoordinatorDown}
      - eval_time: 15m
        alertname: MusterCoordinatorDown
        exp_alerts:
          - exp_labels: {severity: critical, job: muster-coordinator}
            exp_annotations:
              summary: The coordinator does not answer, so no checkpoint is committed.
      - eval_time: 18m
        alertname: MusterWorkerCutOff
        exp_alerts:
          - exp_labels: {severity: warning, worker: away}
            exp_annotations: {summary: Worker away cannot reach the coordinator.}
      - {eval_time: 20m, alertname: MusterJobFailed}
      - {eval_time: 60m, alertname: MusterJobFailed}
      - eval_time: 35m
        alertname: MusterJobFailed
        exp_alerts:
          - exp_labels: {severity: warning, state: failed}
            exp_annotations: {summary: "A job has failed; `muster list` says which."}
      - eval_time: 25m
        alertname: MusterJobStalled
        exp_alerts:
          - exp_labels: {severity: warning, job_name: stuck}
            exp_annotations: {summary: "Job stuck is running, but does no step."}
      - eval_time: 65m
        alertname: MusterJobQueued
        exp_alerts:
          - exp_labels: {severity: info, job_name: large, state: pending}
            exp_annotations: {summary: Job large has waited for an hour.}
      - eval_time: 30m
        alertname: MusterJobLosesWorkers
        exp_alerts:
          - exp_labels: {severity: warning, job_name: shaky}
            exp_annotations: {summary: Job shaky keeps losing workers.}
      - eval_time: 20m
        alertname: MusterJobSkipsSteps
        exp_alerts:
          - exp_labels: {severity: warning, job_name: wild}
            exp_annotations: {summary: Job wild has gradients that are not finite.}
      - eval_time: 65m
        alertname: MusterJobNotSaved
        exp_alerts:
          - exp_labels: {severity: warning, job_name: unsaved}
            exp_annotations: {summary: Job unsaved has trained for over an hour without a checkpoint.}
      - eval_time: 20m
        alertname: MusterStraggler
        exp_alerts:
          - exp_labels: {severity: info, job_name: fine, worker: slow}
            exp_annotations: {summary: Worker slow holds up job fine.}
