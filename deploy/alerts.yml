# Example alerts for Prometheus. They expect the scrape jobs muster-coordinator and muster-worker.
groups:
  - name: muster
    rules:
      - alert: MusterCoordinatorDown
        expr: up{job="muster-coordinator"} == 0 or absent(up{job="muster-coordinator"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The coordinator does not answer, so no checkpoint is committed.

      - alert: MusterWorkerCutOff
        expr: muster_worker_connected == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Worker {{ $labels.worker }} cannot reach the coordinator.

      - alert: MusterJobFailed
        expr: muster_jobs{state="failed"} > min_over_time(muster_jobs{state="failed"}[15m])
        labels: {severity: warning}
        annotations:
          summary: A job has failed; `muster list` says which.

      - alert: MusterJobStalled
        expr: |
          changes(muster_job_step[10m]) == 0
          and ignoring (state) muster_job_state{state="running"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_name }} is running, but does no step.

      - alert: MusterJobQueued
        expr: muster_job_state{state="pending"} == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: Job {{ $labels.job_name }} has waited for an hour.

      - alert: MusterJobLosesWorkers
        expr: increase(muster_job_workers_lost_total[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_name }} keeps losing workers.

      - alert: MusterJobSkipsSteps
        expr: delta(muster_job_skipped_steps[10m]) >= 10
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_name }} has gradients that are not finite.

      - alert: MusterJobNotSaved
        expr: increase(muster_job_checkpoints_total[1h]) == 0 and muster_job_training == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Job {{ $labels.job_name }} has trained for over an hour without a checkpoint.

      - alert: MusterStraggler
        expr: avg_over_time(muster_job_straggler[10m]) > 0.8
        for: 10m
        labels: {severity: info}
        annotations:
          summary: Worker {{ $labels.worker }} holds up job {{ $labels.job_name }}.
