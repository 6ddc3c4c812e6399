# Cases for `promtool test rules`; test_recording_rules.py runs them.
rule_files:
  - ../../../packaging/prometheus/recording.rules.yml
evaluation_interval: 1m
group_eval_order: [cputally.jobs, cputally.owners, cputally.gpus]
tests:
  - name: a job on two hosts, and its namesakes elsewhere
    interval: 1m
    input_series:
      - {series: 'cputally_job_running{instance="a",scheduler="slurm",jobid="7",run="1"}', values: 1x5}
      - {series: 'cputally_job_running{instance="b",scheduler="slurm",jobid="7",run="2"}', values: 1x5}
      - {series: 'cputally_job_cpu_seconds_total{instance="a",scheduler="slurm",jobid="7",run="1"}', values: 0+180x5}
      - {series: 'cputally_job_cpu_seconds_total{instance="b",scheduler="slurm",jobid="7",run="2"}', values: 0+60x5}
      - {series: 'cputally_job_ncpus{instance="a",scheduler="slurm",jobid="7",run="1"}', values: 4x5}
      - {series: 'cputally_job_ncpus{instance="b",scheduler="slurm",jobid="7",run="2"}', values: 4x5}
      - {series: 'cputally_job_cpu_average_cpus{instance="a",scheduler="slurm",jobid="7",run="1"}', values: 3x5}
      - {series: 'cputally_job_cpu_average_cpus{instance="b",scheduler="slurm",jobid="7",run="2"}', values: 1x5}
      - {series: 'cputally_job_cpu_usage_cpus{instance="a",scheduler="slurm",jobid="7",run="1"}', values: 2x5}
      - {series: 'cputally_job_cpu_usage_cpus{instance="b",scheduler="slurm",jobid="7",run="2"}', values: 1x5}
      - {series: 'cputally_job_memory_bytes{instance="a",scheduler="slurm",jobid="7",run="1"}', values: 100x5}
      - {series: 'cputally_job_memory_bytes{instance="b",scheduler="slurm",jobid="7",run="2"}', values: 50x5}
      # The run on b before the requeue still lingers.
      - {series: 'cputally_job_running{instance="b",scheduler="slurm",jobid="7",run="1"}', values: 0x5}
      - {series: 'cputally_job_cpu_seconds_total{instance="b",scheduler="slurm",jobid="7",run="1"}', values: 9x5}
      - {series: 'cputally_job_ncpus{instance="b",scheduler="slurm",jobid="7",run="1"}', values: 4x5}
      - {series: 'cputally_job_running{cluster="far",instance="c",scheduler="slurm",jobid="7",run="1"}', values: 0x5}
      - {series: 'cputally_job_cpu_seconds_total{cluster="far",instance="c",scheduler="slurm",jobid="7",run="1"}', values: 5x5}
      - {series: 'cputally_job_running{instance="a",scheduler="sessions",jobid="7",run="1"}', values: 1x5}
      - {series: 'cputally_job_cpu_seconds_total{instance="a",scheduler="sessions",jobid="7",run="1"}', values: 8x5}
      - {series: 'cputally_job_ncpus{instance="a",scheduler="sessions",jobid="7",run="1"}', values: 1x5}
    promql_expr_test:
      - expr: jobid:cputally_cpu_seconds:sum + 0
        eval_time: 5m
        exp_samples:
          - {labels: '{scheduler="slurm",jobid="7"}', value: 1209}
          - {labels: '{cluster="far",scheduler="slurm",jobid="7"}', value: 5}
      - expr: '{__name__=~"jobid:cputally_(hosts|ncpus|memory_bytes|cpu_(usage_cpus|efficiency|imbalance)):.*"}'
        eval_time: 5m
        exp_samples:
          - {labels: 'jobid:cputally_hosts:count{scheduler="slurm",jobid="7"}', value: 2}
          - {labels: 'jobid:cputally_ncpus:sum{scheduler="slurm",jobid="7"}', value: 8}
          - {labels: 'jobid:cputally_memory_bytes:sum{scheduler="slurm",jobid="7"}', value: 150}
          - {labels: 'jobid:cputally_cpu_usage_cpus:sum{scheduler="slurm",jobid="7"}', value: 3}
          - {labels: 'jobid:cputally_cpu_efficiency:ratio{scheduler="slurm",jobid="7"}', value: 0.5}
          - {labels: 'jobid:cputally_cpu_imbalance:ratio{scheduler="slurm",jobid="7"}', value: 1.5}

  - name: the total survives an hour in the queue and a new host, and is dropped in the end
    interval: 1m
    input_series:
      - {series: 'cputally_job_running{instance="a",scheduler="pbs",jobid="1.s",run="1"}', values: 1 1 0 stale}
      - {series: 'cputally_job_cpu_seconds_total{instance="a",scheduler="pbs",jobid="1.s",run="1"}', values: 0 60 100 stale}
      - {series: 'cputally_job_running{instance="b",scheduler="pbs",jobid="1.s",run="1"}', values: _x60 1 0 stale}
      - {series: 'cputally_job_cpu_seconds_total{instance="b",scheduler="pbs",jobid="1.s",run="1"}', values: _x60 10 30 stale}
    promql_expr_test:
      - {expr: sum(jobid:cputally_cpu_seconds:sum), eval_time: 30m, exp_samples: [{labels: '{}', value: 100}]}
      - {expr: sum(jobid:cputally_cpu_seconds:sum), eval_time: 7h, exp_samples: [{labels: '{}', value: 130}]}
      - {expr: '{__name__=~".+:.+"}', eval_time: 7h2m, exp_samples: []}

  - name: owners, with a GPU job, a suspended job, one without ncpus, and one whose labels change
    interval: 1m
    input_series:
      - {series: 'cputally_job_info{instance="a",scheduler="slurm",jobid="1",run="1"}', values: 1x7 stale}
      - {series: 'cputally_job_info{instance="a",scheduler="slurm",jobid="1",run="1",user="ann",account="x"}', values: _x8 1 1 1}
      - {series: 'cputally_job_cpu_seconds_total{instance="a",scheduler="slurm",jobid="1",run="1"}', values: 0+60x10}
      - {series: 'cputally_job_walltime_seconds{instance="a",scheduler="slurm",jobid="1",run="1"}', values: 0+60x10}
      - {series: 'cputally_job_ncpus{instance="a",scheduler="slurm",jobid="1",run="1"}', values: 4x10}
      - {series: 'cputally_job_info{instance="a",scheduler="slurm",jobid="2",run="1",user="ann",account="y"}', values: 1x10}
      - {series: 'cputally_job_gpu_info{instance="a",scheduler="slurm",jobid="2",run="1",gpu="0"}', values: 1x10}
      - {series: 'cputally_job_cpu_seconds_total{instance="a",scheduler="slurm",jobid="2",run="1"}', values: 0+60x10}
      - {series: 'cputally_job_walltime_seconds{instance="a",scheduler="slurm",jobid="2",run="1"}', values: 0+60x10}
      - {series: 'cputally_job_ncpus{instance="a",scheduler="slurm",jobid="2",run="1"}', values: 16x10}
      - {series: 'cputally_job_info{instance="a",scheduler="slurm",jobid="3",run="1",user="bob",account="x"}', values: 1x10}
      - {series: 'cputally_job_cpu_seconds_total{instance="a",scheduler="slurm",jobid="3",run="1"}', values: 500x10}
      - {series: 'cputally_job_walltime_seconds{instance="a",scheduler="slurm",jobid="3",run="1"}', values: 500x10}
      - {series: 'cputally_job_ncpus{instance="a",scheduler="slurm",jobid="3",run="1"}', values: 8x10}
      - {series: 'cputally_job_info{instance="a",scheduler="slurm",jobid="4",run="1",user="ann",account="x"}', values: 1x10}
      - {series: 'cputally_job_cpu_seconds_total{instance="a",scheduler="slurm",jobid="4",run="1"}', values: 0+120x10}
      - {series: 'cputally_job_walltime_seconds{instance="a",scheduler="slurm",jobid="4",run="1"}', values: 0+60x10}
    promql_expr_test:
      - expr: '{__name__=~"user:.*"}'
        eval_time: 10m
        exp_samples:
          - {labels: 'user:cputally_cpu_used_cpus:rate5m{user="ann"}', value: 4}
          - {labels: 'user:cputally_cpu_allocated_cpus:rate5m{user="ann"}', value: 20}
          - {labels: 'user:cputally_cpu_idle_cpus:rate5m{user="ann"}', value: 3}
          - {labels: 'user:cputally_cpu_efficiency:ratio_rate5m{user="ann"}', value: 0.25}
          - {labels: 'user:cputally_cpu_used_cpus:rate5m{user="bob"}', value: 0}
          - {labels: 'user:cputally_cpu_allocated_cpus:rate5m{user="bob"}', value: 0}
          - {labels: 'user:cputally_cpu_idle_cpus:rate5m{user="bob"}', value: 0}
      - expr: '{__name__=~"account:.*"}'
        eval_time: 10m
        exp_samples:
          - {labels: 'account:cputally_cpu_used_cpus:rate5m{account="x"}', value: 3}
          - {labels: 'account:cputally_cpu_allocated_cpus:rate5m{account="x"}', value: 4}
          - {labels: 'account:cputally_cpu_idle_cpus:rate5m{account="x"}', value: 3}
          - {labels: 'account:cputally_cpu_efficiency:ratio_rate5m{account="x"}', value: 0.25}
          - {labels: 'account:cputally_cpu_used_cpus:rate5m{account="y"}', value: 1}
          - {labels: 'account:cputally_cpu_allocated_cpus:rate5m{account="y"}', value: 16}

  - name: GPUs meet DCGM's series by host and index, or by UUID
    interval: 1m
    input_series:
      - {series: 'cputally_job_gpu_info{instance="a:19306",jobid="1",gpu="1"}', values: 1x1}
      - {series: 'cputally_job_gpu_info{instance="b:19306",jobid="2",UUID="GPU-b1"}', values: 1x1}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{instance="a:9400",gpu="0",UUID="GPU-a0"}', values: 10x1}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{instance="a:9400",gpu="1",UUID="GPU-a1"}', values: 50x1}
      - {series: 'DCGM_FI_DEV_GPU_UTIL{instance="b:9400",gpu="1",UUID="GPU-b1"}', values: 75x1}
    promql_expr_test:
      - expr: gpu:cputally_job_gpu_utilization:ratio + 0
        eval_time: 1m
        exp_samples:
          - {labels: '{instance="a:19306",host="a",jobid="1",gpu="1"}', value: 0.5}
          - {labels: '{instance="b:19306",host="b",jobid="2",UUID="GPU-b1"}', value: 0.75}
