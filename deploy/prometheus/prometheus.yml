# The rules and the Grafana dashboard rely on these job names. See docs/reference/metrics.md.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: tartfleet-controller
    static_configs:
      - targets: [control-1.example.com:7461, control-2.example.com:7461, control-3.example.com:7461]

  - job_name: tartfleet-scheduler
    static_configs:
      - targets: [control-1.example.com:7462, control-2.example.com:7462, control-3.example.com:7462]

  # Leave this job out if you rent no hosts.
  - job_name: tartfleet-scaler
    static_configs:
      - targets: [control-1.example.com:7464, control-2.example.com:7464, control-3.example.com:7464]

  - job_name: tartfleet-etcd
    static_configs:
      - targets: [control-1.example.com:2381, control-2.example.com:2381, control-3.example.com:2381]

  # Optional, as the controller reports each node's health and problems.
  - job_name: tarter
    static_configs:
      - targets: [mac-1.example.com:7463, mac-2.example.com:7463]
