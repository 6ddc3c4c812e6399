# Alerts for the cluster service, `cputally collect`. docs/prometheus.md explains them.
groups:
  - name: cputally.collect-alerts
    rules:
      - alert: CputallyCollectDown
        expr: up{job="cputally-collect"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The cluster service on {{ $labels.instance }} cannot be scraped.
          description: On that host, run `cputally doctor` as root.

      - alert: CputallyCollectDatabaseDown
        expr: cputally_collect_database_up == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The cluster service on {{ $labels.instance }} cannot use its database.
          description: On that host, `cputally doctor` says why. Records wait on the nodes.

      # After failures, a node is polled only every 5 intervals.
      - alert: CputallyCollectStalled
        expr: >-
          sum without (result) (increase(cputally_collect_polls_total[30m])) == 0
          and cputally_collect_interval_seconds <= 300
          and cputally_collect_database_up == 1
          and count without (node) (cputally_collect_node_up)
          or
          sum without (result) (increase(cputally_collect_polls_total[6h])) == 0
          and cputally_collect_database_up == 1
          and count without (node) (cputally_collect_node_up)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The cluster service on {{ $labels.instance }} answers, but has stopped polling.
          description: Look for an import that holds the database, then restart the service.

      - alert: CputallyCollectNoNodeRead
        expr: >-
          max without (node) (cputally_collect_node_up) == 0
          or (cputally_collect_database_up unless count without (node) (cputally_collect_node_up)
            unless count without (of_cluster) (cputally_collect_scheduler_read_timestamp_seconds))
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: The cluster service on {{ $labels.instance }} reads no node.
          description: On that host, `cputally doctor` checks the list of nodes and says what fails.

      # A day and a bit, so that a nightly `cputally import --since` is enough.
      - alert: CputallyCollectSchedulerUnread
        expr: time() - cputally_collect_scheduler_read_timestamp_seconds > 26 * 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The cluster service on {{ $labels.instance }} is a day behind the scheduler.
          description: Its log says why. No month can be closed until it has caught up.

      - alert: CputallyCollectNodeUnread
        expr: >-
          cputally_collect_node_up == 0
          and ignoring (node) max without (node) (cputally_collect_node_up) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The cluster service cannot read {{ $labels.node }}, so totals lack its jobs.
          description: >-
            Run `cputally doctor` on that node. If it is gone for good, run
            `cputally collect --retire HOST`.

      - alert: CputallyCollectWrongDate
        expr: cputally_collect_node_wrong_date == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The date on {{ $labels.node }} is over 5 minutes from the cluster service's.
          description: Correct the clock that is wrong, or jobs may be billed in the wrong period.

      - alert: CputallyCollectReloadRefused
        expr: cputally_collect_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The cluster service on {{ $labels.instance }} runs on its old config.
          description: Its log says why. Correct the config, and reload it again.
