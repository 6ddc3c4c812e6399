# Recording rules for cputally. docs/metrics.md says what each series means.
#
# A run is one job's stay on one host: cluster, instance, scheduler, jobid and run.
# `cluster` is an optional target label, for a Prometheus that serves several clusters.
# Rules depend on those above them in their group, so keep the order.
groups:
  # Where a scheduler is left out, its ids are a host's own, and name no job across hosts.
  - name: cputally.jobs
    rules:
      # A host shows a finished run for two minutes only. These two rules carry its last cput
      # forward until no host has shown the job for 6 hours, so that a requeue keeps its total.
      - record: jobid:cputally_last_seen_timestamp_seconds:max
        expr: >-
          max by (cluster, scheduler, jobid) (
            timestamp(cputally_job_running{scheduler!~"run|htcondor|sessions|containers|services"})
          )
          or jobid:cputally_last_seen_timestamp_seconds:max > time() - 6 * 3600
      - record: run:cputally_cpu_seconds:last
        expr: >-
          (
            max by (cluster, instance, scheduler, jobid, run) (cputally_job_cpu_seconds_total)
            or run:cputally_cpu_seconds:last
          )
          and on (cluster, scheduler, jobid) jobid:cputally_last_seen_timestamp_seconds:max
      - record: jobid:cputally_cpu_seconds:sum
        expr: sum by (cluster, scheduler, jobid) (run:cputally_cpu_seconds:last)

      # The rest of this group covers the runs that are running now.
      - record: jobid:cputally_hosts:count
        expr: >-
          count by (cluster, scheduler, jobid) (
            cputally_job_running{scheduler!~"run|htcondor|sessions|containers|services"} == 1
          )
      - record: jobid:cputally_ncpus:sum
        expr: >-
          sum by (cluster, scheduler, jobid) (
            cputally_job_ncpus and cputally_job_running == 1
          )
          and jobid:cputally_hosts:count
      - record: jobid:cputally_cpu_usage_cpus:sum
        expr: >-
          sum by (cluster, scheduler, jobid) (
            cputally_job_cpu_usage_cpus and cputally_job_running == 1
          )
          and jobid:cputally_hosts:count
      - record: jobid:cputally_memory_bytes:sum
        expr: >-
          sum by (cluster, scheduler, jobid) (
            cputally_job_memory_bytes and cputally_job_running == 1
          )
          and jobid:cputally_hosts:count
      - record: jobid:cputally_cpu_efficiency:ratio
        expr: >-
          sum by (cluster, scheduler, jobid) (
            cputally_job_cpu_average_cpus and cputally_job_ncpus and cputally_job_running == 1
          )
          / jobid:cputally_ncpus:sum
      # The busiest host's efficiency over the whole job's: 1 is even.
      - record: jobid:cputally_cpu_imbalance:ratio
        expr: >-
          max by (cluster, scheduler, jobid) (
            cputally_job_cpu_average_cpus / cputally_job_ncpus and cputally_job_running == 1
          )
          / (jobid:cputally_cpu_efficiency:ratio > 0 and jobid:cputally_hosts:count > 1)

  - name: cputally.owners
    rules:
      # cputally_job_info changes labels when a job is identified or registered. topk keeps one
      # series for each run, the current one if there is any, or the join would fail.
      - record: run:cputally_cpu_used_cpus:rate5m
        expr: >-
          max by (cluster, instance, scheduler, jobid, run) (
            rate(cputally_job_cpu_seconds_total[5m])
          )
          * on (cluster, instance, scheduler, jobid, run) group_left (user, account, queue)
          group by (cluster, instance, scheduler, jobid, run, user, account, queue) (
            topk by (cluster, instance, scheduler, jobid, run) (
              1, timestamp(cputally_job_info) or last_over_time(cputally_job_info[5m])
            )
          )
      # Walltime stands still while a job is suspended or finished, and so does what it holds.
      - record: run:cputally_cpu_allocated_cpus:rate5m
        expr: >-
          group without () (run:cputally_cpu_used_cpus:rate5m)
          * on (cluster, instance, scheduler, jobid, run) group_left ()
          max by (cluster, instance, scheduler, jobid, run) (
            rate(cputally_job_walltime_seconds[5m]) * last_over_time(cputally_job_ncpus[5m])
          )
      # A GPU job's CPUs often wait for its GPUs. That is no waste, so it has no series here.
      - record: run:cputally_cpu_idle_cpus:rate5m
        expr: >-
          clamp_min(run:cputally_cpu_allocated_cpus:rate5m - run:cputally_cpu_used_cpus:rate5m, 0)
          unless on (cluster, instance, scheduler, jobid, run)
          last_over_time(cputally_job_gpu_info[5m])

      - record: user:cputally_cpu_used_cpus:rate5m
        expr: sum by (cluster, user) (run:cputally_cpu_used_cpus:rate5m)
      - record: user:cputally_cpu_allocated_cpus:rate5m
        expr: sum by (cluster, user) (run:cputally_cpu_allocated_cpus:rate5m)
      - record: user:cputally_cpu_idle_cpus:rate5m
        expr: sum by (cluster, user) (run:cputally_cpu_idle_cpus:rate5m)
      # Efficiency covers the runs that can be called idle: ncpus known, and no GPUs.
      - record: user:cputally_cpu_efficiency:ratio_rate5m
        expr: >-
          sum by (cluster, user) (
            run:cputally_cpu_used_cpus:rate5m and run:cputally_cpu_idle_cpus:rate5m
          )
          / sum by (cluster, user) (
            run:cputally_cpu_allocated_cpus:rate5m > 0 and run:cputally_cpu_idle_cpus:rate5m
          )

      - record: account:cputally_cpu_used_cpus:rate5m
        expr: sum by (cluster, account) (run:cputally_cpu_used_cpus:rate5m)
      - record: account:cputally_cpu_allocated_cpus:rate5m
        expr: sum by (cluster, account) (run:cputally_cpu_allocated_cpus:rate5m)
      - record: account:cputally_cpu_idle_cpus:rate5m
        expr: sum by (cluster, account) (run:cputally_cpu_idle_cpus:rate5m)
      - record: account:cputally_cpu_efficiency:ratio_rate5m
        expr: >-
          sum by (cluster, account) (
            run:cputally_cpu_used_cpus:rate5m and run:cputally_cpu_idle_cpus:rate5m
          )
          / sum by (cluster, account) (
            run:cputally_cpu_allocated_cpus:rate5m > 0 and run:cputally_cpu_idle_cpus:rate5m
          )

  # For a site that also has DCGM's exporter. That has its own port, so the two meet on the host name in `instance`. A GPU is
  # matched by `gpu` if it was registered by index, and by `UUID` if by UUID.
  - name: cputally.gpus
    rules:
      - record: gpu:cputally_job_gpu_utilization:ratio
        expr: >-
          label_replace(cputally_job_gpu_info{gpu!=""}, "host", "$1", "instance", "(.*?)(:\\d+)?")
          * on (cluster, host, gpu) group_left ()
          avg by (cluster, host, gpu) (
            label_replace(DCGM_FI_DEV_GPU_UTIL, "host", "$1", "instance", "(.*?)(:\\d+)?")
          ) / 100
          or
          label_replace(cputally_job_gpu_info{UUID!=""}, "host", "$1", "instance", "(.*?)(:\\d+)?")
          * on (UUID) group_left () avg by (UUID) (DCGM_FI_DEV_GPU_UTIL) / 100
