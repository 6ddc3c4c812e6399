# Run with `promtool test rules alerts.test.yml`.
rule_files:
  - ../../../packaging/prometheus/recording.rules.yml
  - ../../../packaging/prometheus/alerts.rules.yml
evaluation_interval: 1m
group_eval_order: [cputally.owners, cputally.job-alerts]

tests:
  - name: overuse is judged against hardware threads
    interval: 1m
    input_series:
      # n1 counts threads as ncpus, and n2 counts cores.
      - {series: 'cputally_node_threads{instance="n1"}', values: 16x30}
      - {series: 'cputally_node_cores{instance="n1"}', values: 8x30}
      - {series: 'cputally_node_ncpus{instance="n1",vnode="n1[0]"}', values: 8x30}
      - {series: 'cputally_node_ncpus{instance="n1",vnode="n1[1]"}', values: 8x30}
      - {series: 'cputally_node_threads{instance="n2"}', values: 16x30}
      - {series: 'cputally_node_cores{instance="n2"}', values: 8x30}
      - {series: 'cputally_node_ncpus{instance="n2",vnode="n2[0]"}', values: 8x30}
      # Four CPUs used on two: overuse.
      - {series: 'cputally_job_info{instance="n1",jobid="1",user="ann"}', values: 1x30}
      - {series: 'cputally_job_ncpus{instance="n1",jobid="1"}', values: 2x30}
      - {series: 'cputally_job_cpu_seconds_total{instance="n1",jobid="1"}', values: 0+240x30}
      # The same within a cpuset, and on cores: none.
      - {series: 'cputally_job_info{instance="n1",jobid="2",cpuset="0-3"}', values: 1x30}
      - {series: 'cputally_job_ncpus{instance="n1",jobid="2"}', values: 2x30}
      - {series: 'cputally_job_cpu_seconds_total{instance="n1",jobid="2"}', values: 0+240x30}
      - {series: 'cputally_job_info{instance="n2",jobid="3"}', values: 1x30}
      - {series: 'cputally_job_ncpus{instance="n2",jobid="3"}', values: 2x30}
      - {series: 'cputally_job_cpu_seconds_total{instance="n2",jobid="3"}', values: 0+240x30}
      # Within the margin, and with no ncpus: none.
      - {series: 'cputally_job_info{instance="n1",jobid="4"}', values: 1x30}
      - {series: 'cputally_job_ncpus{instance="n1",jobid="4"}', values: 2x30}
      - {series: 'cputally_job_cpu_seconds_total{instance="n1",jobid="4"}', values: 0+150x30}
      - {series: 'cputally_job_info{instance="n1",jobid="5"}', values: 1x30}
      - {series: 'cputally_job_cpu_seconds_total{instance="n1",jobid="5"}', values: 0+240x30}
    alert_rule_test:
      - {alertname: CputallyJobOveruse, eval_time: 10m, exp_alerts: []}
      - alertname: CputallyJobOveruse
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, jobid: "1", user: ann}
            exp_annotations:
              summary: Job 1 uses 4.0 CPUs on n1, more than it asked for.
              description: Its owner should ask for more CPUs, or start fewer threads.

  - name: a job that holds a GPU, works, or is suspended is not idle
    interval: 1m
    input_series:
      - {series: 'cputally_job_info{instance="n1",jobid="1"}', values: 1x70}
      - {series: 'cputally_job_ncpus{instance="n1",jobid="1"}', values: 8x70}
      - {series: 'cputally_job_walltime_seconds{instance="n1",jobid="1"}', values: 0+60x70}
      - {series: 'cputally_job_cpu_seconds_total{instance="n1",jobid="1"}', values: 0+60x70}
      - {series: 'cputally_job_info{instance="n1",jobid="gpu"}', values: 1x70}
      - {series: 'cputally_job_gpu_info{instance="n1",jobid="gpu",gpu="0"}', values: 1x70}
      - {series: 'cputally_job_ncpus{instance="n1",jobid="gpu"}', values: 8x70}
      - {series: 'cputally_job_walltime_seconds{instance="n1",jobid="gpu"}', values: 0+60x70}
      - {series: 'cputally_job_cpu_seconds_total{instance="n1",jobid="gpu"}', values: 0+60x70}
      - {series: 'cputally_job_info{instance="n1",jobid="half"}', values: 1x70}
      - {series: 'cputally_job_ncpus{instance="n1",jobid="half"}', values: 8x70}
      - {series: 'cputally_job_walltime_seconds{instance="n1",jobid="half"}', values: 0+60x70}
      - {series: 'cputally_job_cpu_seconds_total{instance="n1",jobid="half"}', values: 0+240x70}
      - {series: 'cputally_job_info{instance="n1",jobid="suspended"}', values: 1x70}
      - {series: 'cputally_job_ncpus{instance="n1",jobid="suspended"}', values: 8x70}
      - {series: 'cputally_job_walltime_seconds{instance="n1",jobid="suspended"}', values: 9x70}
      - {series: 'cputally_job_cpu_seconds_total{instance="n1",jobid="suspended"}', values: 9x70}
    alert_rule_test:
      - {alertname: CputallyJobIdle, eval_time: 50m, exp_alerts: []}
      - alertname: CputallyJobIdle
        eval_time: 68m
        exp_alerts:
          - exp_labels: {severity: info, instance: n1, jobid: "1"}
            exp_annotations:
              summary: Job 1 leaves 7.0 CPUs idle on n1.
              description: It hangs, or its owner should ask for fewer CPUs.

  - name: each OOM kill is told for 15 minutes, even of a job that is seen only once
    interval: 1m
    input_series:
      - {series: 'cputally_job_oom_kills_total{instance="n1",jobid="1"}', values: 0x4 1x29 2x10}
      - {series: 'cputally_job_oom_kills_total{instance="n1",jobid="2"}', values: _x4 1 stale}
      - {series: 'cputally_job_oom_kills_total{instance="n1",jobid="3"}', values: 0x45}
    alert_rule_test:
      - {alertname: CputallyJobOutOfMemory, eval_time: 3m, exp_alerts: []}
      - alertname: CputallyJobOutOfMemory
        eval_time: 12m
        exp_alerts:
          - &first_job
            exp_labels: {severity: info, instance: n1, jobid: "1"}
            exp_annotations:
              summary: Job 1 ran out of memory on n1.
              description: Its owner should ask for more memory.
          - exp_labels: {severity: info, instance: n1, jobid: "2"}
            exp_annotations:
              summary: Job 2 ran out of memory on n1.
              description: Its owner should ask for more memory.
      - {alertname: CputallyJobOutOfMemory, eval_time: 25m, exp_alerts: []}
      - {alertname: CputallyJobOutOfMemory, eval_time: 40m, exp_alerts: [*first_job]}

  - name: a verdict is told for 15 minutes, unless it only warned
    interval: 1m
    input_series:
      - {series: 'cputally_job_violation{instance="n1",jobid="1",rule="cpuburst",action="throttle"}', values: 1x30}
      - {series: 'cputally_job_violation{instance="n1",jobid="2",rule="cpuburst",action="warn"}', values: 1x30}
      - {series: 'cputally_job_violation{instance="n1",jobid="3",rule="mem",action="impossible"}', values: 1x30}
    alert_rule_test:
      - alertname: CputallyEnforcementActed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: info, instance: n1, jobid: "1", rule: cpuburst, action: throttle}
            exp_annotations:
              summary: Job 1 broke cpuburst on n1, and got a throttle.
              description: On that node, `cputally job ID` gives the arithmetic.
      - {alertname: CputallyEnforcementActed, eval_time: 20m, exp_alerts: []}
      - alertname: CputallyEnforcementImpossible
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, jobid: "3", rule: mem, action: impossible}
            exp_annotations:
              summary: Job 3 broke mem on n1, and could not be held.
              description: On that node, `cputally doctor` says what the action lacks.
      - {alertname: CputallyEnforcementImpossible, eval_time: 20m, exp_alerts: []}

  - name: an agent that goes down, stalls or runs out of room
    interval: 1m
    input_series:
      - {series: 'up{job="cputally",instance="n1"}', values: 1 0 1x7 0x10}
      - {series: 'up{job="node",instance="n1"}', values: 0x20}
      - {series: 'up{job="cputally-collect",instance="tally"}', values: 0x20}
      - {series: 'cputally_sample_interval_seconds{instance="n2"}', values: 10x20}
      - {series: 'cputally_sample_age_seconds{instance="n2"}', values: 9x9 60+60x10}
      - {series: 'cputally_jobs_untracked{instance="n3"}', values: 0x9 4x10}
    alert_rule_test:
      - {alertname: CputallyAgentDown, eval_time: 8m, exp_alerts: []}
      - alertname: CputallyAgentDown
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, job: cputally, instance: n1}
            exp_annotations:
              summary: The agent on n1 cannot be scraped.
              description: If the node is up, run `cputally doctor` on it.
      - {alertname: CputallyAgentStale, eval_time: 8m, exp_alerts: []}
      - alertname: CputallyAgentStale
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n2}
            exp_annotations:
              summary: The agent on n2 answers, but has stopped sampling.
              description: Read its log, then restart it.
      - {alertname: CputallyJobsUntracked, eval_time: 8m, exp_alerts: []}
      - alertname: CputallyJobsUntracked
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n3}
            exp_annotations:
              summary: The agent on n3 cannot follow 4 of its jobs.
              description: On that node, `cputally doctor` names the limit to raise.

  - name: a scheduler's own small overhead is not worth an alert
    interval: 1m
    input_series:
      - {series: 'cputally_unattributed_cpu_seconds_total{instance="n1",scheduler="slurm"}', values: 0+120x50}
      - {series: 'cputally_unattributed_cpu_seconds_total{instance="n2",scheduler="slurm"}', values: 0+3x50}
    alert_rule_test:
      - {alertname: CputallyUnattributedTime, eval_time: 20m, exp_alerts: []}
      - alertname: CputallyUnattributedTime
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, scheduler: slurm}
            exp_annotations:
              summary: 2.0 CPUs under slurm on n1 are booked to no job.
              description: On that node, `cputally doctor` lists cgroups that no pattern matches.

  - name: a ledger that stays down, or drops records
    interval: 1m
    input_series:
      - {series: 'cputally_ledger_up{instance="n1"}', values: 1 0 1x7 0x10}
      - {series: 'cputally_ledger_up{instance="n2"}', values: 1x20}
      - {series: 'cputally_ledger_dropped_records_total{instance="n2"}', values: 0x9 3x10}
    alert_rule_test:
      - {alertname: CputallyLedgerFailing, eval_time: 8m, exp_alerts: []}
      - alertname: CputallyLedgerFailing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: critical, instance: n1}
            exp_annotations:
              summary: The agent on n1 fails to store job records.
              description: Free space in its state_dir, or make it writable. Its log names the cause.
          - exp_labels: {severity: critical, instance: n2}
            exp_annotations:
              summary: The agent on n2 fails to store job records.
              description: Free space in its state_dir, or make it writable. Its log names the cause.

  - name: a prolog that fails, and not any other kind of fault
    interval: 1m
    input_series:
      - {series: 'cputally_errors_total{instance="n1",kind="prolog"}', values: 0x5 1x80}
      - {series: 'cputally_errors_total{instance="n1",kind="read"}', values: 0+1x85}
    alert_rule_test:
      - {alertname: CputallySchedulerScriptFailing, eval_time: 80m, exp_alerts: []}
      - alertname: CputallySchedulerScriptFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, kind: prolog}
            exp_annotations:
              summary: The prolog fails on n1.
              description: Jobs there lack their request or their outcome. The agent's log says why.

  - name: GPUs that are idle, and not those that work in bursts, are shared or cannot tell
    interval: 1m
    input_series:
      - {series: 'cputally_job_info{instance="n1",jobid="1",user="ann"}', values: 1x80}
      - {series: 'cputally_job_gpu_usage{instance="n1",jobid="1"}', values: 0x80}
      - {series: 'cputally_job_gpu_busy_seconds_total{instance="n1",jobid="1"}', values: 9x80}
      - {series: 'cputally_job_info{instance="n1",jobid="2"}', values: 1x80}
      - {series: 'cputally_job_gpu_usage{instance="n1",jobid="2"}', values: 0x80}
      - {series: 'cputally_job_gpu_busy_seconds_total{instance="n1",jobid="2"}', values: 0+1x80}
      - {series: 'cputally_job_info{instance="n1",jobid="3"}', values: 1x80}
      - {series: 'cputally_job_gpu_usage{instance="n1",jobid="3"}', values: 0x80}
      - {series: 'cputally_job_gpu_shared_seconds_total{instance="n1",jobid="3"}', values: 0+60x80}
      - {series: 'cputally_job_info{instance="n1",jobid="4"}', values: 1x80}
      - {series: 'cputally_job_gpu_info{instance="n1",jobid="4",UUID="MIG-a"}', values: 1x80}
    alert_rule_test:
      - {alertname: CputallyJobGpusIdle, eval_time: 50m, exp_alerts: []}
      - alertname: CputallyJobGpusIdle
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: info, instance: n1, jobid: "1", user: ann}
            exp_annotations:
              summary: Job 1 leaves its GPUs idle on n1.
              description: It hangs, or its program does not use a GPU.

  - name: a device that stays unreadable
    interval: 1m
    input_series:
      - {series: 'cputally_device_source_up{instance="n1",source="nvidia"}', values: 1 0x30}
      - {series: 'cputally_device_source_up{instance="n1",source="rapl"}', values: 1 0x5 1x25}
    alert_rule_test:
      - {alertname: CputallyDeviceUnreadable, eval_time: 10m, exp_alerts: []}
      - alertname: CputallyDeviceUnreadable
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: n1, source: nvidia}
            exp_annotations:
              summary: The agent on n1 cannot read nvidia.
              description: Jobs there lack GPU or energy figures. Run `cputally doctor` on it.
