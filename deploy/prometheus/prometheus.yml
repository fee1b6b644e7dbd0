global:
  # Short, because small runs last only seconds.
  scrape_interval: 1s
  evaluation_interval: 5s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: byzmarina
    static_configs:
      - targets: ["server:9464"]
