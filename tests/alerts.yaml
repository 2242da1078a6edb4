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
  - {series: 'nodekeeper_controller_alert_nodes{alert="TaintLimit"}', values: 0+0x120}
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
- name: the controller's alerts name their nodes, and not the node that the controller runs on
  interval: 1m
  input_series:
  - {series: 'nodekeeper_controller_alert{node="own", alert="RolloutHalted", rollout="r", subject="b"}', values: 1+0x5}
  - {series: 'nodekeeper_controller_alert{node="own", alert="RolloutHalted", rollout="r", subject="a"}', values: 1+0x5}
  - {series: 'nodekeeper_controller_alert{node="own", alert="RolloutHalted", rollout="other", subject="c"}', values: 1+0x5}
  - {series: 'nodekeeper_controller_alert{node="own", alert="DrainStuck", rollout="r", subject="d"}', values: 1+0x5}
  - {series: 'nodekeeper_controller_alert{node="own", alert="SlotOverdue", rollout="r", subject="e"}', values: 1+0x5}
  - {series: 'nodekeeper_controller_alert{node="own", alert="StepOverdue", rollout="r", subject="f"}', values: 1+0x5}
  - {series: 'nodekeeper_controller_alert{node="own", alert="TaintLimit", rollout="", subject="g"}', values: 1+0x5}
  - {series: 'nodekeeper_controller_alert_nodes{alert="TaintLimit"}', values: 1+0x5}
  - {series: 'nodekeeper_controller_alert{node="own", alert="RepairsStopped", rollout="", subject="h"}', values: 1+0x5}
  - {series: 'nodekeeper_controller_repairs_stopped', values: 1+0x5}
  - {series: 'nodekeeper_controller_alert{node="own", alert="SelfTestsStopped", rollout="", subject="i"}', values: 1+0x5}
  - {series: 'nodekeeper_controller_self_tests_stopped', values: 1+0x5}
  - {series: 'nodekeeper_controller_alert{node="own", alert="SlurmDrainLimit", rollout="", subject="j"}', values: 1+0x5}
  - {series: 'nodekeeper_controller_slurm_drains_refused', values: 1+0x5}
  - {series: 'nodekeeper_controller_alert{node="own", alert="QuarantineLimit", rollout="", subject="k"}', values: 1+0x5}
  - {series: 'nodekeeper_controller_quarantines_refused', values: 1+0x5}
  - {series: 'nodekeeper_controller_alert{node="own", alert="PowerCycleLimit", rollout="", subject="l"}', values: 1+0x5}
  - {series: 'nodekeeper_controller_power_cycle_limit_reached', values: 1+0x5}
  alert_rule_test:
  - alertname: NodekeeperRolloutHalted
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: critical, rollout: r}
      exp_annotations:
        nodes: a, b
        summary: "The Rollout r is halted, since too many of its nodes have failed or are lost"
        description: "`agent fleet why NODE` has the cause on each, and the command that helps."
        runbook_url: docs/runbook.md#nodekeeperrollouthalted
    - exp_labels: {severity: critical, rollout: other}
      exp_annotations:
        nodes: c
        summary: "The Rollout other is halted, since too many of its nodes have failed or are lost"
        description: "`agent fleet why NODE` has the cause on each, and the command that helps."
        runbook_url: docs/runbook.md#nodekeeperrollouthalted
  - alertname: NodekeeperDrainStuck
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: warning, rollout: r, node: d}
      exp_annotations:
        summary: "The drain of d for r does not end"
        description: "`agent fleet why d` names what holds it up."
        runbook_url: docs/runbook.md#nodekeeperdrainstuck
  - alertname: NodekeeperSlotOverdue
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: warning, rollout: r, node: e}
      exp_annotations:
        summary: "e is overdue from its slot for r"
        description: "`agent fleet why e` says what it waits for."
        runbook_url: docs/runbook.md#nodekeeperslotoverdue
  - alertname: NodekeeperStepOverdue
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: warning, rollout: r, node: f}
      exp_annotations:
        summary: "A step of r on f is past its timeout, and still runs"
        description: "`agent logs --follow` on the node shows its output."
        runbook_url: docs/runbook.md#nodekeeperstepoverdue
  - alertname: NodekeeperTaintLimit
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        nodes: g
        summary: "1 nodes are not fit for work and still take pods, because so many are tainted"
        description: "Look for a bad check, or a fault in the fabric."
        runbook_url: docs/runbook.md#nodekeepertaintlimit
  - alertname: NodekeeperRepairsStopped
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        nodes: h
        summary: "So many nodes want a repair that none is granted"
        description: "Look for a bad probe, or a fault in the fabric."
        runbook_url: docs/runbook.md#nodekeeperrepairsstopped
  - alertname: NodekeeperSelfTestsStopped
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        nodes: i
        summary: "So many nodes have failed a self-test that no scheduled one is granted"
        description: "Run `agent fleet faults`, and check whether the test itself is wrong."
        runbook_url: docs/runbook.md#nodekeeperselftestsstopped
  - alertname: NodekeeperSlurmDrainLimit
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        nodes: j
        summary: "1 faulty hosts may not drain themselves, because so many are drained in Slurm"
        description: "Look for a bad check, or a fault in the fabric."
        runbook_url: docs/runbook.md#nodekeeperslurmdrainlimit
  - alertname: NodekeeperQuarantineLimit
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        nodes: k
        summary: "1 nodes have quarantined themselves and stay in service, because so many are out"
        description: "Look for a bad check, or a fault in the fabric."
        runbook_url: docs/runbook.md#nodekeeperquarantinelimit
  - alertname: NodekeeperPowerCycleLimit
    eval_time: 2m
    exp_alerts:
    - exp_labels: {severity: critical}
      exp_annotations:
        nodes: l
        summary: "So many nodes were power-cycled in the last hour that no other is"
        description: "Look for a package that keeps nodes from booting, or a fault in the network."
        runbook_url: docs/runbook.md#nodekeeperpowercyclelimit
