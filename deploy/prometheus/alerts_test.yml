# For `promtool test rules`.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy job raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="pipeline-trainer"}', values: 1+0x60}
      - {series: pipeline_kafka_connected, values: 1+0x60}
      - {series: pipeline_kafka_failed, values: 0+0x60}
      - {series: pipeline_kafka_lag, values: 900000-10000x60}
      - {series: pipeline_newest_record_age_seconds, values: 1800+0x60}
      - {series: pipeline_examples_total, values: 0+1000x60}
      - {series: pipeline_bad_records_total, values: 0+1x60}
      - {series: pipeline_checkpoint_age_seconds, values: 30+0x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 60m, exp_samples: []}
  - name: a refused login
    interval: 1m
    input_series:
      - {series: pipeline_kafka_connected, values: 1+0x10 0+0x90}
      - {series: pipeline_kafka_failed, values: 0+0x10 1+0x90}
      - {series: pipeline_newest_record_age_seconds, values: 0+0x10 0+60x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 95m
        exp_samples:
          - {labels: '{alertname="PipelineStreamFailed"}', value: 1}
          - {labels: '{alertname="PipelineStreamUnsteady"}', value: 1}
          - {labels: '{alertname="PipelineStreamStale"}', value: 1}
  - name: a slow trainer with bad data
    interval: 1m
    input_series:
      - {series: pipeline_kafka_lag, values: 200000+5000x60}
      - {series: pipeline_examples_total, values: 0+1000x60}
      - {series: pipeline_bad_records_total, values: 0+50x60}
      - {series: pipeline_time_outliers_total, values: 0+50x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="PipelineLagGrowing"}', value: 1}
          - {labels: '{alertname="PipelineBadRecords"}', value: 1}
          - {labels: '{alertname="PipelineWrongClocks"}', value: 1}
  - name: a click outage
    interval: 1m
    input_series:
      - {series: 'pipeline_guard_signal{signal="label_rate:click"}', values: _x10 1+0x20 stale}
      - {series: pipeline_guard_trips_total, values: 0+0x9 1+0x50}
    promql_expr_test:
      - expr: count by (alertname, signal) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PipelineGuardTripped", signal="label_rate:click"}', value: 1}
      - {expr: ALERTS, eval_time: 50m, exp_samples: []}
  - name: an overloaded scorer
    interval: 1m
    input_series:
      - {series: pipeline_overload_refusals_total, values: 0+100x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="PipelineScorerOverloaded"}', value: 1}
