# For `promtool test rules`. Every series is constant, so which alerts fire depends only on the time.
rule_files: [../packaging/chart/files/alerts.yaml]
tests:
- name: a healthy fleet with a node in maintenance is quiet
  interval: 1m
  input_series:
  - {series: 'nodekeeper_verdict{node="a", verdict="unknown"}', values: 1+0x120}
  - {series: 'nodekeeper_slot_held{node="a"}', values: 1+0x120}
  - {series: 'nodekeeper_job_failed{node="a"}', values: 0+0x120}
  - {series: 'nodekeeper_cluster_connected{node="a"}', values: 1+0x120}
  - {series: 'nodekeeper_finding{node="a", check="gpu.xid", severity="warning"}', values: 1+0x120}
  - {series: 'nodekeeper_controller_leading{node="a"}', values: 0+0x120}
  - {series: 'nodekeeper_controller_leading{node="b"}', values: 1+0x120}
  - {series: 'nodekeeper_controller_power_cycles{state="done"}', values: 1+0x120}
  - {series: nodekeeper_controller_power_cycle_limit_reached, values: 0+0x120}
  - {series: 'nodekeeper_controller_rollout_nodes{rollout="r", state="waiting"}', values: 9+0x120}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 2h, exp_samples: []}
- name: a node that an operator has quarantined is quiet
  interval: 1m
  input_series:
  - {series: 'nodekeeper_quarantined{node="a", source="operator"}', values: 1+0x120}
  - {series: 'nodekeeper_verdict{node="a", verdict="unknown"}', values: 1+0x120}
  - {series: 'nodekeeper_job_failed{node="a"}', values: 1+0x120}
  - {series: 'nodekeeper_needs_person{node="a"}', values: 1+0x120}
  - {series: 'nodekeeper_finding{node="a", check="gpu.xid", severity="fatal"}', values: 1+0x120}
  - {series: 'nodekeeper_finding{node="a", check="fault.repeated", severity="warning"}', values: 1+0x120}
  - {series: 'nodekeeper_controller_leading{node="b"}', values: 1+0x120}
  promql_expr_test:
  - {expr: ALERTS, eval_time: 2h, exp_samples: []}
- name: each kind of trouble has its alert
  interval: 1m
  input_series:
  - {series: 'nodekeeper_verdict{node="a", verdict="unknown"}', values: 1+0x120}
  - {series: 'nodekeeper_slot_held{node="a"}', values: 0+0x120}
  - {series: 'nodekeeper_job_failed{node="b"}', values: 1+0x120}
  - {series: 'nodekeeper_cluster_connected{node="c"}', values: 0+0x120}
  - {series: 'nodekeeper_finding{node="d", check="gpu.xid", severity="fatal"}', values: 1+0x120}
  - {series: 'nodekeeper_controller_leading{node="a"}', values: 0+0x120}
  - {series: nodekeeper_controller_silent_agents, values: 2+0x120}
  - {series: nodekeeper_controller_repairs_stopped, values: 1+0x120}
  - {series: nodekeeper_controller_self_tests_stopped, values: 1+0x120}
  - {series: nodekeeper_controller_slurm_drains_refused, values: 2+0x120}
  - {series: nodekeeper_controller_quarantines_refused, values: 1+0x120}
  - {series: 'nodekeeper_controller_power_cycles{state="may_be_off"}', values: 1+0x120}
  - {series: nodekeeper_controller_power_cycle_limit_reached, values: 1+0x120}
  - {series: 'nodekeeper_needs_person{node="d"}', values: 1+0x120}
  - {series: 'nodekeeper_quarantined{node="d", source="operator"}', values: 0+0x120}
  - {series: 'nodekeeper_quarantined{node="d", source="automatic"}', values: 1+0x120}
  - {series: 'nodekeeper_finding{node="d", check="fault.repeated", severity="warning"}', values: 1+0x120}
  - {series: 'nodekeeper_controller_rollout_nodes{rollout="r", state="lost"}', values: 1+0x120}
  - {series: 'nodekeeper_controller_rollout_nodes{rollout="r", state="blocked"}', values: 1+0x120}
  promql_expr_test:
  - expr: sum by (alertname, node) (ALERTS{alertstate="firing"})
    eval_time: 2h
    exp_samples:
    - {labels: '{alertname="NodekeeperHardwareUnreadable", node="a"}', value: 1}
    - {labels: '{alertname="NodekeeperJobFailed", node="b"}', value: 1}
    - {labels: '{alertname="NodekeeperAgentCutOff", node="c"}', value: 1}
    - {labels: '{alertname="NodekeeperHardwareFault", node="d"}', value: 1}
    - {labels: '{alertname="NodekeeperAgentSilent"}', value: 1}
    - {labels: '{alertname="NodekeeperNodeLost"}', value: 1}
    - {labels: '{alertname="NodekeeperRolloutBlocked"}', value: 1}
    - {labels: '{alertname="NodekeeperNoController"}', value: 1}
    - {labels: '{alertname="NodekeeperRepairsStopped"}', value: 1}
    - {labels: '{alertname="NodekeeperSelfTestsStopped"}', value: 1}
    - {labels: '{alertname="NodekeeperSlurmDrainLimit"}', value: 1}
    - {labels: '{alertname="NodekeeperNeedsPerson", node="d"}', value: 1}
    - {labels: '{alertname="NodekeeperQuarantined", node="d"}', value: 1}
    - {labels: '{alertname="NodekeeperFaultRepeated", node="d"}', value: 1}
    - {labels: '{alertname="NodekeeperQuarantineLimit"}', value: 1}
    - {labels: '{alertname="NodekeeperPowerCycleLimit"}', value: 1}
    - {labels: '{alertname="NodekeeperPowerCycleFailed"}', value: 1}
