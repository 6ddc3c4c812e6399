# Run with `promtool test rules collect.test.yml`.
rule_files:
  - ../../../packaging/prometheus/collect.rules.yml
evaluation_interval: 1m

tests:
  - name: a service that goes down, loses its database or refuses a reload
    interval: 1m
    input_series:
      - {series: 'up{job="cputally-collect",instance="a"}', values: 1 0 1x7 0x10}
      - {series: 'up{job="cputally",instance="n1"}', values: 0x20}
      - {series: 'cputally_collect_database_up{instance="a"}', values: 1 0 1x7 0x10}
      - {series: 'cputally_collect_config_last_reload_successful{instance="a"}', values: 1 0 1x7 0x10}
    alert_rule_test:
      - {alertname: CputallyCollectDown, eval_time: 8m, exp_alerts: []}
      - alertname: CputallyCollectDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical, job: cputally-collect, instance: a}
            exp_annotations:
              summary: The cluster service on a cannot be scraped.
              description: On that host, run `cputally doctor` as root.
      - {alertname: CputallyCollectDatabaseDown, eval_time: 8m, exp_alerts: []}
      - alertname: CputallyCollectDatabaseDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: The cluster service on a cannot use its database.
              description: On that host, `cputally doctor` says why. Records wait on the nodes.
      - {alertname: CputallyCollectReloadRefused, eval_time: 8m, exp_alerts: []}
      - alertname: CputallyCollectReloadRefused
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The cluster service on a runs on its old config.
              description: Its log says why. Correct the config, and reload it again.

  - name: polls stop, and a database that is down has its own alert
    interval: 1m
    input_series:
      - {series: 'cputally_collect_interval_seconds{instance="a"}', values: 60x500}
      - {series: 'cputally_collect_database_up{instance="a"}', values: 1x500}
      - {series: 'cputally_collect_node_up{instance="a",node="n1"}', values: 1x500}
      - {series: 'cputally_collect_polls_total{instance="a",result="ok"}', values: 0+1x20 20x100}
      - {series: 'cputally_collect_polls_total{instance="a",result="failed"}', values: 0x500}
      - {series: 'cputally_collect_interval_seconds{instance="b"}', values: 60x500}
      - {series: 'cputally_collect_database_up{instance="b"}', values: 0x500}
      - {series: 'cputally_collect_node_up{instance="b",node="n1"}', values: 1x500}
      - {series: 'cputally_collect_polls_total{instance="b",result="ok"}', values: 0x120}
      - {series: 'cputally_collect_polls_total{instance="b",result="failed"}', values: 0x500}
    alert_rule_test:
      - {alertname: CputallyCollectStalled, eval_time: 40m, exp_alerts: []}
      - alertname: CputallyCollectStalled
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The cluster service on a answers, but has stopped polling.
              description: Look for an import that holds the database, then restart the service.

  - name: a long interval is given longer
    interval: 1m
    input_series:
      - {series: 'cputally_collect_interval_seconds{instance="a"}', values: 3600x500}
      - {series: 'cputally_collect_database_up{instance="a"}', values: 1x500}
      - {series: 'cputally_collect_node_up{instance="a",node="n1"}', values: 1x500}
      - {series: 'cputally_collect_polls_total{instance="a",result="ok"}', values: 0x5 1x59 2x440}
      - {series: 'cputally_collect_polls_total{instance="a",result="failed"}', values: 0x500}
    alert_rule_test:
      - {alertname: CputallyCollectStalled, eval_time: 120m, exp_alerts: []}
      - alertname: CputallyCollectStalled
        eval_time: 450m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The cluster service on a answers, but has stopped polling.
              description: Look for an import that holds the database, then restart the service.

  - name: one node is rebooted, and one stays down or has a wrong date
    interval: 1m
    input_series:
      - {series: 'cputally_collect_database_up{instance="a"}', values: 1x90}
      - {series: 'cputally_collect_node_up{instance="a",node="n1"}', values: 1x90}
      - {series: 'cputally_collect_node_up{instance="a",node="n2"}', values: 1x9 0x20 1x60}
      - {series: 'cputally_collect_node_up{instance="a",node="n3"}', values: 1x9 0x80}
      - {series: 'cputally_collect_node_wrong_date{instance="a",node="n1"}', values: 0x9 1x80}
      - {series: 'cputally_collect_node_wrong_date{instance="a",node="n2"}', values: 0x90}
    alert_rule_test:
      - {alertname: CputallyCollectNodeUnread, eval_time: 60m, exp_alerts: []}
      - alertname: CputallyCollectNodeUnread
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, node: n3}
            exp_annotations:
              summary: The cluster service cannot read n3, so totals lack its jobs.
              description: >-
                Run `cputally doctor` on that node. If it is gone for good, run `cputally collect
                --retire HOST`.
      - {alertname: CputallyCollectNoNodeRead, eval_time: 80m, exp_alerts: []}
      - {alertname: CputallyCollectWrongDate, eval_time: 20m, exp_alerts: []}
      - alertname: CputallyCollectWrongDate
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, node: n1}
            exp_annotations:
              summary: The date on n1 is over 5 minutes from the cluster service's.
              description: >-
                Correct the clock that is wrong, or jobs may be billed in the wrong period.

  - name: when every node fails there is one alert
    interval: 1m
    input_series:
      - {series: 'cputally_collect_database_up{instance="a"}', values: 1x90}
      - {series: 'cputally_collect_node_up{instance="a",node="n1"}', values: 1x9 0x80}
      - {series: 'cputally_collect_node_up{instance="a",node="n2"}', values: 1x9 0x80}
    alert_rule_test:
      - {alertname: CputallyCollectNoNodeRead, eval_time: 20m, exp_alerts: []}
      - alertname: CputallyCollectNoNodeRead
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: The cluster service on a reads no node.
              description: >-
                On that host, `cputally doctor` checks the list of nodes and says what fails.
      - {alertname: CputallyCollectNodeUnread, eval_time: 80m, exp_alerts: []}

  - name: no node is named
    interval: 1m
    input_series:
      - {series: 'cputally_collect_database_up{instance="a"}', values: 1x90}
      - {series: 'cputally_collect_interval_seconds{instance="a"}', values: 60x90}
      - {series: 'cputally_collect_polls_total{instance="a",result="ok"}', values: 0x90}
    alert_rule_test:
      - alertname: CputallyCollectNoNodeRead
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: The cluster service on a reads no node.
              description: >-
                On that host, `cputally doctor` checks the list of nodes and says what fails.
      - {alertname: CputallyCollectStalled, eval_time: 80m, exp_alerts: []}

  - name: a scheduler is enough, until it falls behind
    interval: 1m
    input_series:
      - {series: 'cputally_collect_database_up{instance="a"}', values: 1x1700}
      - {series: 'cputally_collect_scheduler_read_timestamp_seconds{instance="a"}', values: 0+60x60 3600x1640}
    alert_rule_test:
      - {alertname: CputallyCollectNoNodeRead, eval_time: 80m, exp_alerts: []}
      - {alertname: CputallyCollectSchedulerUnread, eval_time: 26h, exp_alerts: []}
      - alertname: CputallyCollectSchedulerUnread
        eval_time: 28h
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The cluster service on a is a day behind the scheduler.
              description: Its log says why. No month can be closed until it has caught up.
