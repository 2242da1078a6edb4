//! Judges a cluster's set-up. Pure.

use std::collections::BTreeMap;

use nodekeeper_core::model::lease::Lease;
use nodekeeper_core::model::selection::Effect;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::eligibility::{IGNORE_LABEL, TOLERATED_PREFIXES, is_ignored};
use nodekeeper_core::planner::fleet::{Fleet, Node};
use nodekeeper_core::planner::taints::{self, NOT_READY_TAINT, SCHEDULING, Taint};
use nodekeeper_core::text::{brief, count, first_few, join};

use super::replacers::{self, Replacers};
use super::workloads::{Driver, Workload};
use crate::doctor::report::{MAX_NAMES, Row};

const DRIVER_TAINTS: &str = "driver_taints";

/// Why a list could not be read.
pub struct ListError {
    pub cause: String,
    pub fix: &'static str,
}

type Listed<T> = Result<T, ListError>;

impl ListError {
    fn row(&self, check: &'static str) -> Row {
        Row::unchecked(check, &self.cause, self.fix)
    }
}

pub struct Facts {
    pub missing_crds: Listed<Vec<String>>,
    pub leases: Listed<Vec<Lease>>,
    /// Only the time, the Nodes and the NodeStates are filled in.
    pub fleet: Fleet,
    /// Whether the fleet's Nodes could be listed.
    pub nodes: Listed<()>,
    /// Whether the fleet's NodeStates could be listed.
    pub states: Listed<()>,
    pub replacers: Replacers,
    pub daemon_sets: Listed<Vec<Workload>>,
    pub deployments: Listed<Vec<Workload>>,
}

pub fn rows(facts: &Facts) -> Vec<Row> {
    let mut rows = vec![crds(&facts.missing_crds), controller(&facts.leases, facts.fleet.now)];
    rows.extend(agents(facts));
    rows.extend(rebooters(facts));
    rows.extend(replacers(facts));
    rows.extend(driver_taints(facts));
    rows
}

/// `rows`, or the `ok` row if the check found nothing to report.
fn or_ok(mut rows: Vec<Row>, ok: Row) -> Vec<Row> {
    if rows.is_empty() {
        rows.push(ok);
    }
    rows
}

fn crds(missing: &Listed<Vec<String>>) -> Row {
    const CHECK: &str = "crds";
    match missing {
        Err(error) => error.row(CHECK),
        Ok(missing) if missing.is_empty() => Row::ok(CHECK, "all are installed"),
        Ok(missing) => Row::problem(
            CHECK,
            format!("missing: {}", join(missing, ", ")),
            "install the chart, or run `agent crds | kubectl apply -f -`",
        ),
    }
}

fn controller(leases: &Listed<Vec<Lease>>, now: Moment) -> Row {
    const CHECK: &str = "controller";
    let leases = match leases {
        Ok(leases) => leases,
        Err(error) => return error.row(CHECK),
    };
    let leaders: Vec<_> = leases
        .iter()
        .filter_map(|lease| Some(format!("{} in {}", lease.leader(now)?, lease.namespace)))
        .collect();
    let seen = match (&leaders[..], leases.iter().max_by_key(|lease| lease.renewed)) {
        ([leader], _) => return Row::ok(CHECK, format!("the leader is {leader}")),
        ([_, ..], _) => {
            let seen = format!("several lead at once: {}", first_few(leaders.iter(), MAX_NAMES));
            return Row::warning(CHECK, seen, "give every controller the same `--namespace`");
        }
        ([], None) => "no namespace has the controller's Lease".to_owned(),
        ([], Some(Lease { namespace, holder: None, .. })) => {
            format!("nobody holds the Lease in {namespace}")
        }
        ([], Some(Lease { namespace, renewed, .. })) => {
            format!("the Lease in {namespace} was last renewed {} ago", brief(now.since(*renewed)))
        }
    };
    Row::problem(CHECK, seen, "install the chart or start `agent controller`; else read its log")
}

fn agents(facts: &Facts) -> Vec<Row> {
    const CHECK: &str = "agents";
    if let Err(error) = facts.nodes.as_ref().and(facts.states.as_ref()) {
        return vec![error.row(CHECK)];
    }
    let fleet = &facts.fleet;
    let mut absent = Vec::new();
    let mut silent = Vec::new();
    let mut heard = 0;
    for (name, node) in &fleet.nodes {
        match fleet.report(name, &node.uid) {
            None if is_ignored(node) => {}
            None => absent.push((name, node)),
            Some((state, status)) if fleet.now.since(state.heard) > status.silent_after() => {
                silent.push((name, node));
            }
            Some(_) => heard += 1,
        }
    }
    let named = |nodes: &[(&String, &Node)]| {
        let names = first_few(nodes.iter().map(|(name, _)| name), MAX_NAMES);
        format!("{}: {names}", count(nodes.len(), "node"))
    };
    let mut rows = Vec::new();
    if !absent.is_empty() {
        let fix = format!(
            "run the agent there (in the chart, see `agent.nodeSelector`, `agent.affinity` and \
             `agent.tolerateAllTaints`), or label the node {IGNORE_LABEL}=true"
        );
        let has_gpus = |(_, node): &(_, &Node)| node.gpus.physical(&node.labels, None) != Some(0);
        // A node without GPUs, such as a control plane, needs no agent, as long as some node has one.
        let is_problem = heard + silent.len() == 0 || absent.iter().any(has_gpus);
        let seen = format!("no agent has reported from {}", named(&absent));
        rows.push(Row::warning(CHECK, seen, fix).problem_if(is_problem));
    }
    if !silent.is_empty() {
        let seen = format!("the agent is silent on {}", named(&silent));
        let row =
            Row::warning(CHECK, seen, "see that the node is up, and run `agent doctor` there");
        rows.push(row.problem_if(silent.iter().any(|(_, node)| !node.is_down())));
    }
    or_ok(rows, Row::ok(CHECK, format!("heard from {}", count(heard, "node"))))
}

fn rebooters(facts: &Facts) -> Vec<Row> {
    const CHECK: &str = "rebooters";
    let lists = [&facts.daemon_sets, &facts.deployments];
    let mut tools = BTreeMap::<_, Vec<_>>::new();
    for workload in lists.into_iter().flatten().flatten() {
        if let Some(tool) = workload.rebooter() {
            tools.entry(tool).or_default().push(workload.title());
        }
    }
    let found = tools.iter().map(|(tool, titles)| {
        let titles = first_few(titles.iter(), MAX_NAMES);
        let seen = format!("{tool} is installed ({titles}), and reboots without a slot");
        Row::warning(CHECK, seen, "remove it, or keep it off the nodes that nodekeeper maintains")
    });
    let error = lists.into_iter().filter_map(|list| Some(list.as_ref().err()?.row(CHECK)));
    or_ok(found.chain(error).collect(), Row::ok(CHECK, "no other is installed"))
}

fn replacers(facts: &Facts) -> Vec<Row> {
    if let Err(error) = &facts.nodes {
        return vec![error.row(replacers::CHECK)];
    }
    let seen = "no Node shows anything that would replace a slot holder while it reboots";
    or_ok(facts.replacers.rows(&facts.fleet), Row::ok(replacers::CHECK, seen))
}

/// Finds drivers that one of our taints would keep off a node. That is a deadlock: the taint waits
/// for the hardware, which waits for the driver.
fn driver_taints(facts: &Facts) -> Vec<Row> {
    let daemon_sets = match &facts.daemon_sets {
        Ok(daemon_sets) => daemon_sets,
        Err(error) => return vec![error.row(DRIVER_TAINTS)],
    };
    let drivers: Vec<_> = daemon_sets.iter().filter(|set| set.driver().is_some()).collect();
    if drivers.is_empty() {
        return vec![Row::ok(DRIVER_TAINTS, "no DaemonSet of a GPU or NIC driver was found")];
    }
    let taints = our_taints(&facts.fleet);
    let mut rows: Vec<_> =
        drivers.iter().filter_map(|driver| untolerated_by(driver, &taints)).collect();
    if let Err(error) = &facts.nodes {
        rows.push(error.row(DRIVER_TAINTS));
    }
    let seen = format!("ours are tolerated by {}", count(drivers.len(), "driver DaemonSet"));
    or_ok(rows, Row::ok(DRIVER_TAINTS, seen))
}

/// The row for a `driver` that does not tolerate one of `ours`. It is a problem if a node that the
/// driver selects has such a taint now.
fn untolerated_by(driver: &Workload, ours: &[TaintInUse]) -> Option<Row> {
    // NVIDIA's network operator also skips a node with a PreferNoSchedule taint.
    let effects = if driver.driver() == Some(Driver::Nic) {
        &[Effect::NoSchedule, Effect::NoExecute, Effect::PreferNoSchedule]
    } else {
        SCHEDULING
    };
    let is_untolerated = |used: &&TaintInUse| {
        taints::first_untolerated([&used.taint], &driver.tolerations, effects).is_some()
    };
    let untolerated: Vec<_> = ours.iter().filter(is_untolerated).collect();
    if untolerated.is_empty() {
        return None;
    }
    let is_selected = |node: &Node| {
        driver.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
    };
    let tainted = untolerated.iter().flat_map(|used| &used.nodes);
    let kept_off: BTreeMap<_, _> = tainted.filter(|(_, node)| is_selected(node)).collect();
    let result = if kept_off.is_empty() {
        "a node so tainted would wait for a driver that cannot start".to_owned()
    } else {
        format!("it cannot start on {}", first_few(kept_off.keys(), MAX_NAMES))
    };
    let taints = first_few(untolerated.iter().map(|used| &used.taint), MAX_NAMES);
    let seen = format!("{} does not tolerate {taints}; {result}", driver.title());
    let fix = "add a toleration for each key, with the operator Exists, where the DaemonSet \
               comes from: its chart, ClusterPolicy or NicClusterPolicy";
    Some(Row::warning(DRIVER_TAINTS, seen, fix).problem_if(!kept_off.is_empty()))
}

struct TaintInUse<'a> {
    taint: Taint,
    /// The nodes that have it, by name.
    nodes: BTreeMap<&'a str, &'a Node>,
}

/// The taints that wait for hardware, sorted by their text. The controller's own is included even
/// while no node has it.
fn our_taints(fleet: &Fleet) -> Vec<TaintInUse<'_>> {
    let on_no_node = |taint: &Taint| TaintInUse { taint: taint.clone(), nodes: BTreeMap::new() };
    let own = Taint { key: NOT_READY_TAINT.into(), effect: Effect::NoSchedule, ..Taint::default() };
    let mut by_text = BTreeMap::from([(own.to_string(), on_no_node(&own))]);
    for (name, node) in &fleet.nodes {
        for taint in &node.taints {
            if TOLERATED_PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix)) {
                let used = by_text.entry(taint.to_string()).or_insert_with(|| on_no_node(taint));
                used.nodes.insert(name, node);
            }
        }
    }
    by_text.into_values().collect()
}

#[test]
fn exactly_one_lease_should_be_held_and_fresh() {
    use std::time::Duration;

    use crate::doctor::report::Outcome;
    let lease = |holder: Option<&str>| Lease {
        namespace: "nk".into(),
        holder: holder.map(String::from),
        renewed: Moment::default(),
        duration: Duration::from_secs(15),
    };
    let after = |seconds, leases| {
        controller(&Ok(leases), Moment::default().plus(Duration::from_secs(seconds))).outcome
    };
    assert_eq!(after(25, vec![lease(Some("a")), lease(None)]), Outcome::Ok);
    assert_eq!(after(26, vec![lease(Some("a"))]), Outcome::Problem);
    assert_eq!(after(0, vec![lease(None)]), Outcome::Problem);
    assert_eq!(after(0, vec![lease(Some("a")), lease(Some("b"))]), Outcome::Warning);
}
