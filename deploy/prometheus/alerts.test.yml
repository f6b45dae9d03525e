# For `promtool test rules`. Each case lists every alert that is firing after two hours.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a healthy fleet, with its standbys and a few failures, raises nothing
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading{instance="a"}', values: 1x120}
      - {series: 'tartfleet_leading{instance="b"}', values: 0x120}
      - {series: 'tartfleet_scheduler_active{instance="a"}', values: 1x120}
      - {series: 'tartfleet_scheduler_active{instance="b"}', values: 0x120}
      - {series: 'up{job="tartfleet-scaler"}', values: 1x120}
      - {series: 'tartfleet_scaler_active', values: 1x120}
      - {series: 'etcd_server_has_leader{job="tartfleet-etcd"}', values: 1x120}
      - {series: 'tartfleet_problems', values: 0x120}
      - {series: 'tartfleet_store_commit_seconds_bucket{le="0.008"}', values: 0+9x120}
      - {series: 'tartfleet_store_commit_seconds_bucket{le="+Inf"}', values: 0+9x120}
      - {series: 'tartfleet_wait_seconds_bucket{pool="macos", le="6.561"}', values: 0+9x120}
      - {series: 'tartfleet_wait_seconds_bucket{pool="macos", le="+Inf"}', values: 0+9x120}
      - {series: 'tartfleet_runners_ended_total{pool="macos", reason="JobEnded"}', values: 0+50x120}
      - {series: 'tartfleet_runners_ended_total{pool="macos", reason="StartFailed"}', values: 0+1x120}
      - {series: 'tartfleet_webhooks_total{result="stored"}', values: 0+9x120}
      - {series: 'tartfleet_webhooks_total{result="forged"}', values: 0+1x120}
      - {series: 'tartfleet_node_heartbeat_age_seconds{node="mac-1"}', values: 14x120}
      - {series: 'tartfleet_stuck_runners{pool="macos"}', values: 0x120}
      - {series: 'tartfleet_unservable_jobs{pool="macos"}', values: 0x120}
      - {series: 'tartfleet_stranded_jobs{pool="macos"}', values: 0x120}
      - {series: 'tartfleet_queue_hidden{pool="macos"}', values: 0x120}
      - {series: 'tartfleet_troubled_nodes{trouble="quarantined"}', values: 0x120}
      - {series: 'tartfleet_troubled_nodes{trouble="throttled"}', values: 0x120}
      - {series: 'tartfleet_troubled_nodes{trouble="duplicated"}', values: 0x120}
      - {series: 'tartfleet_label_overlaps{kind="name"}', values: 0x120}
      - {series: 'tartfleet_label_overlaps{kind="images"}', values: 1x120}
      - {series: 'tarter_check{check="disk", state="failed"}', values: 0x120}
      - {series: 'tarter_check{check="disk", state="passed"}', values: 1x120}
    promql_expr_test:
      - expr: &firing count by (alertname, instance, node, node_group, pool) (ALERTS{alertstate="firing"})
        eval_time: 2h
        exp_samples: []

  - name: a failover raises nothing
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x118 0 0}
      - {series: 'tartfleet_scheduler_active', values: 1x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples: []

  - name: with no leader, the idle scheduler is no news
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 0x120}
      - {series: 'tartfleet_scheduler_active', values: 0x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetNoLeader"}', value: 1}

  - name: silence is no leader too
    interval: 1m
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetNoLeader"}', value: 1}

  - name: the services that stand by are not enough
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x120}
      - {series: 'tartfleet_scheduler_active', values: 0x120}
      - {series: 'up{job="tartfleet-scaler"}', values: 1x120}
      - {series: 'tartfleet_scaler_active', values: 0x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetNoScheduler"}', value: 1}
          - {labels: '{alertname="TartfleetNoScaler"}', value: 1}

  - name: a control host is missed, and a Mac is left to its heartbeat
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x120}
      - {series: 'tartfleet_scheduler_active', values: 1x120}
      - {series: 'up{job="tartfleet-etcd", instance="a"}', values: 0x120}
      - {series: 'up{job="tarter", instance="mac-1"}', values: 0x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetServiceDown", instance="a"}', value: 1}

  - name: the store is in trouble
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x120}
      - {series: 'tartfleet_scheduler_active', values: 1x120}
      - {series: 'etcd_server_has_leader{job="tartfleet-etcd", instance="a"}', values: 0x120}
      - {series: 'tartfleet_store_commit_seconds_bucket{le="1.024"}', values: 0x120}
      - {series: 'tartfleet_store_commit_seconds_bucket{le="2.048"}', values: 0+9x120}
      - {series: 'tartfleet_store_commit_seconds_bucket{le="+Inf"}', values: 0+9x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetEtcdNoLeader", instance="a"}', value: 1}
          - {labels: '{alertname="TartfleetStoreSlow"}', value: 1}

  - name: a queue is stuck only if its pool runs nothing
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x120}
      - {series: 'tartfleet_scheduler_active', values: 1x120}
      - {series: 'tartfleet_queued_jobs{pool="stuck"}', values: 1x120}
      - {series: 'tartfleet_runners{pool="stuck", state="busy"}', values: 0x120}
      - {series: 'tartfleet_queued_jobs{pool="full"}', values: 1x120}
      - {series: 'tartfleet_runners{pool="full", state="busy"}', values: 1x120}
      - {series: 'tartfleet_queued_jobs{pool="quick"}', values: 1x120}
      - {series: 'tartfleet_wait_seconds_count{pool="quick"}', values: 0+1x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetJobsStuck", pool="stuck"}', value: 1}

  - name: jobs wait for long
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x120}
      - {series: 'tartfleet_scheduler_active', values: 1x120}
      - {series: 'tartfleet_wait_seconds_bucket{pool="macos", le="531.441"}', values: 0+1x120}
      - {series: 'tartfleet_wait_seconds_bucket{pool="macos", le="1594.323"}', values: 0+2x120}
      - {series: 'tartfleet_wait_seconds_bucket{pool="macos", le="+Inf"}', values: 0+2x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetJobsWaitLong", pool="macos"}', value: 1}

  - name: many failed runners count, and a single one does not
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x120}
      - {series: 'tartfleet_scheduler_active', values: 1x120}
      - {series: 'tartfleet_runners_ended_total{pool="broken", reason="StartFailed"}', values: 0+1x120}
      - {series: 'tartfleet_runners_ended_total{pool="quiet", reason="VmLost"}', values: 0x100 1x19}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetRunnersFailing", pool="broken"}', value: 1}

  - name: slots and queues show no progress, and a short spell at the limit is no news
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x120}
      - {series: 'tartfleet_scheduler_active', values: 1x120}
      - {series: 'tartfleet_stuck_runners{pool="a"}', values: 1x120}
      - {series: 'tartfleet_unservable_jobs{pool="b"}', values: 1x120}
      - {series: 'tartfleet_stranded_jobs{pool="c"}', values: 1x120}
      - {series: 'tartfleet_queue_hidden{pool="d"}', values: 1x120}
      - {series: 'tartfleet_queue_hidden{pool="e"}', values: 0x90 1x29}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetRunnersStuck", pool="a"}', value: 1}
          - {labels: '{alertname="TartfleetJobsUnservable", pool="b"}', value: 1}
          - {labels: '{alertname="TartfleetJobsStranded", pool="c"}', value: 1}
          - {labels: '{alertname="TartfleetQueueHidden", pool="d"}', value: 1}

  - name: a pool's name is another's label
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x120}
      - {series: 'tartfleet_scheduler_active', values: 1x120}
      - {series: 'tartfleet_label_overlaps{kind="name"}', values: 1x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetLabelsAmbiguous"}', value: 1}

  - name: the webhook's secret is wrong
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x120}
      - {series: 'tartfleet_scheduler_active', values: 1x120}
      - {series: 'tartfleet_webhooks_total{result="forged"}', values: 0+1x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetWebhooksRefused"}', value: 1}

  - name: nodes are unwell
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x120}
      - {series: 'tartfleet_scheduler_active', values: 1x120}
      - {series: 'tartfleet_node_heartbeat_age_seconds{node="mac-1"}', values: 0+60x120}
      - {series: 'tarter_check{instance="mac-2", check="disk", state="failed"}', values: 1x120}
      - {series: 'tartfleet_problems', values: 2x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetNodeSilent", node="mac-1"}', value: 1}
          - {labels: '{alertname="TartfleetNodeCheckFailing", instance="mac-2"}', value: 1}
          - {labels: '{alertname="TartfleetProblems"}', value: 1}

  - name: nodes are set aside, slowed or doubled
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x120}
      - {series: 'tartfleet_scheduler_active', values: 1x120}
      - {series: 'tartfleet_troubled_nodes{trouble="quarantined"}', values: 1x120}
      - {series: 'tartfleet_troubled_nodes{trouble="throttled"}', values: 1x120}
      - {series: 'tartfleet_troubled_nodes{trouble="duplicated"}', values: 1x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetNodesQuarantined"}', value: 1}
          - {labels: '{alertname="TartfleetNodesThrottled"}', value: 1}
          - {labels: '{alertname="TartfleetNodesDuplicated"}', value: 1}

  - name: AWS is unreadable only if no survey works
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x120}
      - {series: 'tartfleet_scheduler_active', values: 1x120}
      - {series: 'tartfleet_scaler_surveys_total{node_group="denied", result="failed"}', values: 0+4x120}
      - {series: 'tartfleet_scaler_surveys_total{node_group="flaky", result="failed"}', values: 0+1x120}
      - {series: 'tartfleet_scaler_surveys_total{node_group="flaky", result="done"}', values: 0+3x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetAwsUnreadable", node_group="denied"}', value: 1}

  - name: a host that is only ordered is not rented
    interval: 1m
    input_series:
      - {series: 'tartfleet_leading', values: 1x120}
      - {series: 'tartfleet_scheduler_active', values: 1x120}
      - {series: 'tartfleet_scaler_hosts_wanted{node_group="sold-out"}', values: 1x120}
      - {series: 'tartfleet_scaler_hosts{node_group="sold-out", state="buying"}', values: 1x120}
      - {series: 'tartfleet_scaler_hosts_wanted{node_group="fine"}', values: 1x120}
      - {series: 'tartfleet_scaler_hosts{node_group="fine", state="working"}', values: 1x120}
    promql_expr_test:
      - expr: *firing
        eval_time: 2h
        exp_samples:
          - {labels: '{alertname="TartfleetHostsShort", node_group="sold-out"}', value: 1}
