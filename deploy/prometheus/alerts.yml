# Alerts for a training job and its scorers. They expect the scrape jobs to be named pipeline-trainer
# and pipeline-scorer. Fit the durations to your traffic.
groups:
  - name: pipeline
    rules:
      - alert: PipelineDown
        expr: up{job=~"pipeline-(trainer|scorer)"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The process does not answer. Its log says why it stopped.
      - alert: PipelineStreamFailed
        expr: pipeline_kafka_failed == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Kafka cannot be read. /healthz gives the cause.
      - alert: PipelineStreamUnsteady
        expr: avg_over_time(pipeline_kafka_connected[15m]) < 0.8
        labels: {severity: warning}
        annotations:
          summary: Some partitions have often been unreadable.
      - alert: PipelineStreamStale
        expr: pipeline_newest_record_age_seconds > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The newest trained record is over an hour old.
      - alert: PipelineLagGrowing
        expr: pipeline_kafka_lag > 100000 and deriv(pipeline_kafka_lag[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The trainer falls further behind the topic.
      - alert: PipelineBadRecords
        expr: rate(pipeline_bad_records_total[15m]) > 0.01 * rate(pipeline_examples_total[15m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the records are bad. See rejects.jsonl.
      - alert: PipelineWrongClocks
        expr: rate(pipeline_time_outliers_total[15m]) > 0.01 * rate(pipeline_examples_total[15m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of the records have a wrong time. The log names the first.
      - alert: PipelineJoinFull
        expr: increase(pipeline_join_events_total{kind="forced"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Impressions are labelled before their window ends. Raise join.max_memory.
      - alert: PipelineNotSaving
        expr: pipeline_checkpoint_age_seconds > 3600 and rate(pipeline_examples_total[1h]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The job trains, and has saved no checkpoint for an hour.
      - alert: PipelinePublishingWithheld
        expr: pipeline_publish_withheld == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The loss is above publish.max_loss, so scorers get no new model.
      - alert: PipelineGuardTripped
        expr: pipeline_guard_signal == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            The data has changed ({{ $labels.signal }}), so the job has stopped learning and scorers
            have the last good model. Repair the data, or send SIGUSR1 to accept the change.
      - alert: PipelineGuardTripsOften
        expr: increase(pipeline_guard_trips_total[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: The data breaks and recovers again and again. report.html lists the trips.
      - alert: PipelineScorerBehind
        expr: pipeline_chain_broken == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A scorer cannot load the newer versions of the model.
      - alert: PipelineScorerOverloaded
        expr: rate(pipeline_overload_refusals_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A scorer refuses requests because its queue is full. Add scorers or cores.
