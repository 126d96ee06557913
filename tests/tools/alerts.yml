# For `promtool test rules`: each alert fires when it should, and not before.
rule_files: [../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'datool_stalls_total{target="shop",cause="lock"}', values: 0x20 1x20}
      - {series: 'datool_dumps_failed_total{target="shop"}', values: 0x20 1x20}
      - {series: 'datool_events_lost_total{target="shop"}', values: 0x20 5+5x20}
      - {series: 'datool_target_up{target="shop"}', values: 1x20 0x20}
      - {series: 'datool_processes{target="shop"}', values: 1x20 0x20}
      - {series: 'datool_functions_detached{target="shop"}', values: 0x20 1x20}
      - {series: 'datool_target_matched{target="shop"}', values: 1x40}
      - {series: 'datool_target_matched{target="shoop"}', values: _x21 0x20}
      - {series: 'datool_functions_skipped{target="shop"}', values: 0x20 1x20}
      - {series: 'datool_unobserved_seconds_total{target="shop"}', values: 0x20 30+30x20}
      - {series: 'datool_requests_untimed_total{target="shop",address=":80",reason="streams"}', values: 0x20 90+90x20}
      - {series: 'datool_request_duration_seconds_count{target="shop",address=":80"}', values: 0+600x41}
      - {series: 'datool_request_duration_seconds_bucket{target="shop",address=":80",le="0.5"}', values: 0+600x20 12000x20}
      - {series: 'datool_request_duration_seconds_bucket{target="shop",address=":80",le="1.0"}', values: 0+600x41}
      - {series: 'datool_request_duration_seconds_bucket{target="shop",address=":80",le="+Inf"}', values: 0+600x41}
      - {series: 'datool_config_valid', values: 1x20 0x20}
      - {series: 'datool_call_duration_seconds_bucket{target="shop",function="f",le="0.1"}', values: 0+600x20 12000x20}
      - {series: 'datool_call_duration_seconds_bucket{target="shop",function="f",le="1.0"}', values: 0+600x41}
      - {series: 'datool_call_duration_seconds_bucket{target="shop",function="f",le="+Inf"}', values: 0+600x41}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 20m, exp_samples: []}
      - expr: count(count by (alertname) (count_over_time(ALERTS{alertstate="firing"}[20m])))
        eval_time: 40m
        exp_samples: [{labels: "{}", value: 13}]
