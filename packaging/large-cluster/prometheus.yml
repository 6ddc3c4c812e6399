# Merge into the server's prometheus.yml. Paths are relative to that file.
scrape_configs:
  - job_name: cputally
    scrape_interval: 60s
    scrape_timeout: 20s
    scheme: https
    tls_config:
      ca_file: tls/ca.crt
      cert_file: tls/prometheus.crt
      key_file: tls/prometheus.key
    # Each file is like [{"targets": ["node001:19306", "node002:19306"]}].
    file_sd_configs:
      - files: [cputally/*.json]
    # At 20 series a job, room for 2,000 jobs on a node. Beyond that its scrape fails.
    sample_limit: 41000
