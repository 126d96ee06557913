# Prometheus rules for `datool watch`. Set the limit of DatoolSlowCalls to your own.
groups:
  - name: datool
    rules:
      - alert: DatoolStall
        expr: increase(datool_dumps_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.target }} on {{ $labels.instance }} has a new dump"
          description: The watcher's log has its path. `datool report` on it gives the cause.
      - alert: DatoolSlowCalls
        expr: histogram_quantile(0.99, sum by (target, function, le) (rate(datool_call_duration_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of {{ $labels.function }} in {{ $labels.target }} is {{ $value | humanizeDuration }}"
          description: Run `datool why` on a host where it is slow, or send its watcher SIGUSR1 for a dump.
      - alert: DatoolTargetNotTraced
        expr: datool_target_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.target }} on {{ $labels.instance }} has no working tracer"
          description: The watcher's log has the reason and the remedy.
      - alert: DatoolTargetAbsent
        expr: sum by (target) (datool_processes) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No host runs {{ $labels.target }}"
          description: It is stopped, or the config no longer selects it.
      - alert: DatoolLosesEvents
        expr: rate(datool_events_lost_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Calls of {{ $labels.target }} on {{ $labels.instance }} are missing from the metrics"
          description: Raise buffer-size, or trace fewer functions.
      - alert: DatoolFunctionsDetached
        expr: avg_over_time(datool_functions_detached[10m]) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "Functions of {{ $labels.target }} on {{ $labels.instance }} are too hot to trace"
          description: The watcher's log names them. Trace a caller, or raise max-overhead.
      - alert: DatoolDumpLost
        expr: increase(datool_dumps_failed_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A dump of {{ $labels.target }} on {{ $labels.instance }} could not be written"
          description: Make room in the directory of dumps.
      - alert: DatoolConfigRefused
        expr: datool_config_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} still runs its old config"
          description: The watcher's log has the mistake. Correct it, and send SIGHUP again.
