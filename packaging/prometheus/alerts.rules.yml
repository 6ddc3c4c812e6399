# Alerts for cputally. They need recording.rules.yml, and docs/prometheus.md explains them.
groups:
  - name: cputally.job-alerts
    rules:
      # The margin is cpuburst's default. A job may keep busy every thread of its cores if it has
      # a cpuset, which holds whole cores, or if the node counts cores as ncpus.
      - alert: CputallyJobOveruse
        expr: >-
          run:cputally_cpu_used_cpus:rate5m
          > on (cluster, instance, scheduler, jobid, run) group_left ()
          0.5 + 1.05 * max by (cluster, instance, scheduler, jobid, run) (
            (
              cputally_job_ncpus * on (cluster, instance) group_left ()
              max by (cluster, instance) (cputally_node_threads / cputally_node_cores)
              and on (cluster, instance, scheduler, jobid, run) cputally_job_info{cpuset!=""}
            )
            or cputally_job_ncpus * on (cluster, instance) group_left ()
            max by (cluster, instance) (
              cputally_node_threads / sum without (vnode) (cputally_node_ncpus)
            )
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            Job {{ $labels.jobid }} uses {{ $value | printf "%.1f" }} CPUs on
            {{ $labels.instance }}, more than it asked for.
          description: Its owner should ask for more CPUs, or start fewer threads.

      # Jobs that hold GPUs have no idle series.
      - alert: CputallyJobIdle
        expr: >-
          run:cputally_cpu_idle_cpus:rate5m >= 2
          and run:cputally_cpu_idle_cpus:rate5m > 0.75 * run:cputally_cpu_allocated_cpus:rate5m
        for: 1h
        labels:
          severity: info
        annotations:
          summary: >-
            Job {{ $labels.jobid }} leaves {{ $value | printf "%.1f" }} CPUs idle on
            {{ $labels.instance }}.
          description: It hangs, or its owner should ask for fewer CPUs.

      # Time that is unknown or shared is not idle.
      - alert: CputallyJobGpusIdle
        expr: >-
          (
            cputally_job_gpu_usage == 0
            unless increase(cputally_job_gpu_busy_seconds_total[5m]) > 0
            unless increase(cputally_job_gpu_shared_seconds_total[5m]) > 0
          )
          * on (cluster, instance, scheduler, jobid, run) group_left (user, account, queue)
          cputally_job_info
        for: 1h
        labels:
          severity: info
        annotations:
          summary: Job {{ $labels.jobid }} leaves its GPUs idle on {{ $labels.instance }}.
          description: It hangs, or its program does not use a GPU.

      - alert: CputallyDeviceUnreadable
        expr: cputally_device_source_up == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.instance }} cannot read {{ $labels.source }}.
          description: Jobs there lack GPU or energy figures. Run `cputally doctor` on it.

      # increase() would miss a job that is first scraped after its kill.
      - alert: CputallyJobOutOfMemory
        expr: >-
          max_over_time(cputally_job_oom_kills_total[15m]) > 0
          unless max_over_time(cputally_job_oom_kills_total[15m])
          == max_over_time(cputally_job_oom_kills_total[1h] offset 15m)
        labels:
          severity: info
        annotations:
          summary: Job {{ $labels.jobid }} ran out of memory on {{ $labels.instance }}.
          description: Its owner should ask for more memory.

      - alert: CputallyEnforcementActed
        expr: >-
          max_over_time(cputally_job_violation{action=~"throttle|kill"}[15m])
          unless max_over_time(cputally_job_violation[1h] offset 15m)
        labels:
          severity: info
        annotations:
          summary: >-
            Job {{ $labels.jobid }} broke {{ $labels.rule }} on {{ $labels.instance }}, and got a
            {{ $labels.action }}.
          description: On that node, `cputally job ID` gives the arithmetic.

      - alert: CputallyEnforcementImpossible
        expr: >-
          max_over_time(cputally_job_violation{action="impossible"}[15m])
          unless max_over_time(cputally_job_violation[1h] offset 15m)
        labels:
          severity: warning
        annotations:
          summary: >-
            Job {{ $labels.jobid }} broke {{ $labels.rule }} on {{ $labels.instance }}, and could
            not be held.
          description: On that node, `cputally doctor` says what the action lacks.

  - name: cputally.agent-alerts
    rules:
      - alert: CputallyAgentDown
        expr: up{job=~".*cputally.*", job!="cputally-collect"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.instance }} cannot be scraped.
          description: If the node is up, run `cputally doctor` on it.

      - alert: CputallyAgentStale
        expr: cputally_sample_age_seconds > 30 + cputally_sample_interval_seconds
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.instance }} answers, but has stopped sampling.
          description: Read its log, then restart it.

      - alert: CputallyJobsUntracked
        expr: cputally_jobs_untracked > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The agent on {{ $labels.instance }} cannot follow {{ $value }} of its jobs.
          description: On that node, `cputally doctor` names the limit to raise.

      - alert: CputallySchedulerScriptFailing
        expr: increase(cputally_errors_total{kind=~"prolog|epilog"}[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: The {{ $labels.kind }} fails on {{ $labels.instance }}.
          description: Jobs there lack their request or their outcome. The agent's log says why.

      - alert: CputallyUnattributedTime
        expr: rate(cputally_unattributed_cpu_seconds_total[15m]) > 0.25
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $value | printf "%.1f" }} CPUs under {{ $labels.scheduler }} on
            {{ $labels.instance }} are booked to no job.
          description: On that node, `cputally doctor` lists cgroups that no pattern matches.

      - alert: CputallyLedgerFailing
        expr: >-
          cputally_ledger_up == 0 or increase(cputally_ledger_dropped_records_total[15m]) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The agent on {{ $labels.instance }} fails to store job records.
          description: Free space in its state_dir, or make it writable. Its log names the cause.
