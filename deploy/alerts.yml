# Prometheus rules for `datool watch`. Set the limits of DatoolSlowRequests and DatoolSlowCalls to your own.
groups:
  - name: datool
    rules:
      - alert: DatoolStall
        expr: increase(datool_stalls_total[10m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.target }} on {{ $labels.instance }} has stalled; cause: {{ $labels.cause }}"
          description: The watcher's log has the cause and the path of a dump. `datool report` on that tells more.
      - alert: DatoolSlowRequests
        expr: histogram_quantile(0.99, sum by (target, address, le) (rate(datool_request_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of {{ $labels.target }} on {{ $labels.address }} is {{ $value | humanizeDuration }}"
          description: Run `datool why` on a host where it is slow, or send its watcher SIGUSR1 for a dump.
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
      - alert: DatoolTargetNeverMatched
        expr: max by (target) (datool_target_matched) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No watcher has ever found a process of {{ $labels.target }}"
          description: Its name in the config is likely wrong. The watcher's log says what it waits for.
      - alert: DatoolTargetAbsent
        expr: sum by (target) (datool_processes) == 0 and max by (target) (datool_target_matched) == 1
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
          summary: "Requests or calls of {{ $labels.target }} on {{ $labels.instance }} are missing from the metrics"
          description: Raise buffer-size, or trace fewer functions.
      - alert: DatoolFunctionsDetached
        expr: avg_over_time(datool_functions_detached[10m]) > 0.5
        labels: {severity: warning}
        annotations:
          summary: "Functions of {{ $labels.target }} on {{ $labels.instance }} are too hot to trace"
          description: The watcher's log names them. Trace a caller, or raise max-overhead.
      - alert: DatoolFunctionsSkipped
        expr: datool_functions_skipped > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Functions of {{ $labels.target }} on {{ $labels.instance }} have no probes"
          description: The watcher's log names them, with the reason.
      - alert: DatoolRequestsUntimed
        expr: >-
          sum by (target, address) (rate(datool_requests_untimed_total[5m]))
          > 0.1 * sum by (target, address) (rate(datool_request_duration_seconds_count[5m]))
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Many requests of {{ $labels.target }} on {{ $labels.address }} are in no histogram"
          description: The label `reason` of datool_requests_untimed_total says why. For HTTP/2, name the function that serves a request.
      - alert: DatoolEstimates
        expr: rate(datool_unobserved_seconds_total[5m]) > 0.1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "The requests on {{ $labels.instance }} are estimates, as it is too busy to time them all"
          description: Raise max-overhead to have them all, and every stall.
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
