# A Prometheus rule file. It expects the label `node` on the agents' series, as the PodMonitor adds.
# The chart replaces the start of each `runbook_url` with its value `monitoring.runbookUrl`.
groups:
- name: nodekeeper
  rules:
  # An operator who has quarantined a node knows of its trouble, so that ends the next five alerts.
  - alert: NodekeeperHardwareFault
    expr: >-
      max by (node, check, device) (nodekeeper_finding{severity="fatal"}) == 1
      unless on (node) nodekeeper_quarantined{source="operator"} == 1
    for: 1m
    labels: {severity: critical}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperhardwarefault
      summary: "{{ $labels.node }} is not fit for work: {{ $labels.check }} {{ $labels.device }}"
      description: "`agent status` on the node says what to do."
  - alert: NodekeeperHardwareUnreadable
    expr: >-
      nodekeeper_verdict{verdict="unknown"} == 1 unless ignoring (verdict) nodekeeper_slot_held == 1
      unless on (node) nodekeeper_quarantined{source="operator"} == 1
    for: 15m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperhardwareunreadable
      summary: The hardware of {{ $labels.node }} cannot be read, and it is not in maintenance
  - alert: NodekeeperJobFailed
    expr: nodekeeper_job_failed == 1 unless on (node) nodekeeper_quarantined{source="operator"} == 1
    for: 1m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperjobfailed
      summary: Maintenance has failed on {{ $labels.node }}
      description: "`agent fleet why {{ $labels.node }}` has the cause."
  - alert: NodekeeperNeedsPerson
    expr: nodekeeper_needs_person == 1 unless on (node) nodekeeper_quarantined{source="operator"} == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperneedsperson
      summary: "{{ $labels.node }} has a fault that it will not repair"
      description: "`agent status` on the node has the reason, and its recent repairs."
  - alert: NodekeeperFaultRepeated
    expr: >-
      max by (node, device) (nodekeeper_finding{check="fault.repeated"}) == 1
      unless on (node) nodekeeper_quarantined{source="operator"} == 1
    labels: {severity: warning}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperfaultrepeated
      summary: "A fatal fault keeps coming back on {{ $labels.device }} of {{ $labels.node }}"
      description: "`agent faults` on the node lists each time, and `agent report` packs them for the vendor."
  - alert: NodekeeperQuarantined
    expr: max by (node) (nodekeeper_quarantined{source="automatic"}) == 1
    for: 5m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperquarantined
      summary: "{{ $labels.node }} has quarantined itself"
      description: "`agent fleet why {{ $labels.node }}` has the reason. It stays out until it is released."
  - alert: NodekeeperAgentCutOff
    expr: nodekeeper_cluster_connected == 0
    for: 15m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperagentcutoff
      summary: The agent on {{ $labels.node }} cannot reach the API server
  # The node's own series have ended by now, so the next two alerts use metrics of the controller.
  - alert: NodekeeperAgentSilent
    expr: max(nodekeeper_controller_silent_agents) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperagentsilent
      summary: "{{ $value }} agents have stopped reporting"
      description: "`kubectl get nodestates.nodekeeper.dev` shows each one's last heartbeat."
  - alert: NodekeeperNodeLost
    expr: max by (rollout) (nodekeeper_controller_rollout_nodes{state="lost"}) > 0
    labels: {severity: critical}
    annotations:
      runbook_url: docs/runbook.md#nodekeepernodelost
      summary: A node has not come back from the Rollout {{ $labels.rollout }}
      description: "`agent fleet slots` names it."
  - alert: NodekeeperRolloutBlocked
    expr: max by (rollout) (nodekeeper_controller_rollout_nodes{state="blocked"}) > 0
    for: 1h
    labels: {severity: warning}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperrolloutblocked
      summary: The Rollout {{ $labels.rollout }} has nodes that it may not work on
  - alert: NodekeeperDrainStuck
    expr: >-
      max by (node, rollout)
      (label_replace(nodekeeper_controller_alert{alert="DrainStuck"}, "node", "$1", "subject", "(.*)")) == 1
    labels: {severity: warning}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperdrainstuck
      summary: "The drain of {{ $labels.node }} for {{ $labels.rollout }} does not end"
      description: "`agent fleet why {{ $labels.node }}` names what holds it up."
  - alert: NodekeeperSlotOverdue
    expr: >-
      max by (node, rollout)
      (label_replace(nodekeeper_controller_alert{alert="SlotOverdue"}, "node", "$1", "subject", "(.*)")) == 1
    labels: {severity: warning}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperslotoverdue
      summary: "{{ $labels.node }} is overdue from its slot for {{ $labels.rollout }}"
      description: "`agent fleet why {{ $labels.node }}` says what it waits for."
  - alert: NodekeeperStepOverdue
    expr: >-
      max by (node, rollout)
      (label_replace(nodekeeper_controller_alert{alert="StepOverdue"}, "node", "$1", "subject", "(.*)")) == 1
    labels: {severity: warning}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperstepoverdue
      summary: "A step of {{ $labels.rollout }} on {{ $labels.node }} is past its timeout, and still runs"
      description: "`agent logs --follow` on the node shows its output."
  # The annotation `nodes` names the nodes, so that one halt or one cap is one page.
  - alert: NodekeeperRolloutHalted
    expr: max by (rollout) (nodekeeper_controller_alert{alert="RolloutHalted"}) == 1
    labels: {severity: critical}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperrollouthalted
      summary: The Rollout {{ $labels.rollout }} is halted, since too many of its nodes have failed or are lost
      description: "`agent fleet why NODE` has the cause on each, and the command that helps."
      nodes: >-
        {{ range $index, $series := printf "max by (subject) (nodekeeper_controller_alert{alert='RolloutHalted', rollout=%q})" $labels.rollout
        | query | sortByLabel "subject" }}{{ if $index }}, {{ end }}{{ $series.Labels.subject }}{{ end }}
  - alert: NodekeeperTaintLimit
    expr: max(nodekeeper_controller_alert_nodes{alert="TaintLimit"}) > 0
    labels: {severity: critical}
    annotations:
      runbook_url: docs/runbook.md#nodekeepertaintlimit
      summary: "{{ $value }} nodes are not fit for work and still take pods, because so many are tainted"
      description: Look for a bad check, or a fault in the fabric.
      nodes: >-
        {{ range $index, $series := query "max by (subject) (nodekeeper_controller_alert{alert='TaintLimit'})" | sortByLabel "subject" -}}
        {{ if $index }}, {{ end }}{{ $series.Labels.subject }}{{ end }}
  - alert: NodekeeperRepairsStopped
    expr: max(nodekeeper_controller_repairs_stopped) == 1
    labels: {severity: critical}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperrepairsstopped
      summary: So many nodes want a repair that none is granted
      description: Look for a bad probe, or a fault in the fabric.
      nodes: >-
        {{ range $index, $series := query "max by (subject) (nodekeeper_controller_alert{alert='RepairsStopped'})" | sortByLabel "subject" -}}
        {{ if $index }}, {{ end }}{{ $series.Labels.subject }}{{ end }}
  - alert: NodekeeperSelfTestsStopped
    expr: max(nodekeeper_controller_self_tests_stopped) == 1
    labels: {severity: critical}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperselftestsstopped
      summary: So many nodes have failed a self-test that no scheduled one is granted
      description: Run `agent fleet faults`, and check whether the test itself is wrong.
      nodes: >-
        {{ range $index, $series := query "max by (subject) (nodekeeper_controller_alert{alert='SelfTestsStopped'})" | sortByLabel "subject" -}}
        {{ if $index }}, {{ end }}{{ $series.Labels.subject }}{{ end }}
  - alert: NodekeeperSlurmDrainLimit
    expr: max(nodekeeper_controller_slurm_drains_refused) > 0
    labels: {severity: critical}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperslurmdrainlimit
      summary: "{{ $value }} faulty hosts may not drain themselves, because so many are drained in Slurm"
      description: Look for a bad check, or a fault in the fabric.
      nodes: >-
        {{ range $index, $series := query "max by (subject) (nodekeeper_controller_alert{alert='SlurmDrainLimit'})" | sortByLabel "subject" -}}
        {{ if $index }}, {{ end }}{{ $series.Labels.subject }}{{ end }}
  - alert: NodekeeperQuarantineLimit
    expr: max(nodekeeper_controller_quarantines_refused) > 0
    labels: {severity: critical}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperquarantinelimit
      summary: "{{ $value }} nodes have quarantined themselves and stay in service, because so many are out"
      description: Look for a bad check, or a fault in the fabric.
      nodes: >-
        {{ range $index, $series := query "max by (subject) (nodekeeper_controller_alert{alert='QuarantineLimit'})" | sortByLabel "subject" -}}
        {{ if $index }}, {{ end }}{{ $series.Labels.subject }}{{ end }}
  - alert: NodekeeperPowerCycleLimit
    expr: max(nodekeeper_controller_power_cycle_limit_reached) == 1
    labels: {severity: critical}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperpowercyclelimit
      summary: So many nodes were power-cycled in the last hour that no other is
      description: Look for a package that keeps nodes from booting, or a fault in the network.
      nodes: >-
        {{ range $index, $series := query "max by (subject) (nodekeeper_controller_alert{alert='PowerCycleLimit'})" | sortByLabel "subject" -}}
        {{ if $index }}, {{ end }}{{ $series.Labels.subject }}{{ end }}
  - alert: NodekeeperPowerCycleFailed
    expr: max by (state) (nodekeeper_controller_power_cycles{state=~"may_be_off|unreachable|failed"}) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/runbook.md#nodekeeperpowercyclefailed
      summary: "{{ $value }} power cycles are in the state {{ $labels.state }}"
      description: "`agent fleet slots` and the Events with the reason PowerCycleFailed name the nodes and the cause."
  - alert: NodekeeperNoController
    expr: absent(nodekeeper_controller_leading == 1)
    for: 10m
    labels: {severity: warning}
    annotations:
      runbook_url: docs/runbook.md#nodekeepernocontroller
      summary: No controller leads, so no slot is granted or released
