//! Judges a cluster's set-up. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use nodekeeper_core::model::selection::Effect;
use nodekeeper_core::model::time::Moment;
use nodekeeper_core::planner::eligibility::{IGNORE_LABEL, TOLERATED_PREFIXES};
use nodekeeper_core::planner::fleet::{Fleet, Node};
use nodekeeper_core::planner::taints::NOT_READY_TAINT;
use nodekeeper_core::planner::taints::{self, SCHEDULING, Taint};
use nodekeeper_core::text::{brief, count, first_few, join};

use super::workloads::{Driver, Workload};
use super::{NAMED, Row};

/// A Lease is stamped by the controller's clock, and judged by ours.
const CLOCK_SLACK: Duration = Duration::from_secs(10);

/// Why a list could not be read.
pub(super) struct Unseen {
    pub cause: String,
    pub mend: String,
}

type Seen<T> = Result<T, Unseen>;

impl Unseen {
    fn row(&self, check: &'static str) -> Row {
        Row::unseen(check, &self.cause, &self.mend)
    }
}

pub struct Facts {
    pub(super) missing_crds: Seen<Vec<String>>,
    pub(super) leases: Seen<Vec<Lease>>,
    /// Only its time, nodes and states are filled in, the last two as far as they could be read.
    pub(super) fleet: Fleet,
    pub(super) nodes: Seen<()>,
    pub(super) states: Seen<()>,
    pub(super) daemon_sets: Seen<Vec<Workload>>,
    pub(super) deployments: Seen<Vec<Workload>>,
}

pub(super) struct Lease {
    pub namespace: String,
    pub holder: Option<String>,
    pub renewed: Moment,
    pub duration: Duration,
}

/// The error says why the API server cannot be used at all.
pub fn judge(facts: &Result<Facts, String>) -> Vec<Row> {
    let facts = match facts {
        Ok(facts) => facts,
        Err(cause) => {
            let mend = "check the kubeconfig, its context and its credentials";
            return vec![Row::problem("api", cause, mend)];
        }
    };
    let mut rows = vec![crds(&facts.missing_crds), controller(&facts.leases, facts.fleet.now)];
    rows.extend(agents(facts));
    rows.extend(rebooters(facts));
    rows.extend(driver_taints(facts));
    rows
}

fn or_else(mut rows: Vec<Row>, all_is_well: Row) -> Vec<Row> {
    if rows.is_empty() {
        rows.push(all_is_well);
    }
    rows
}

fn crds(missing: &Seen<Vec<String>>) -> Row {
    const CHECK: &str = "crds";
    match missing {
        Err(unseen) => unseen.row(CHECK),
        Ok(missing) if missing.is_empty() => Row::ok(CHECK, "all are installed"),
        Ok(missing) => Row::problem(
            CHECK,
            format!("missing: {}", join(missing, ", ")),
            "install the chart, or run `agent crds | kubectl apply -f -`",
        ),
    }
}

fn controller(leases: &Seen<Vec<Lease>>, now: Moment) -> Row {
    const CHECK: &str = "controller";
    let leases = match leases {
        Ok(leases) => leases,
        Err(unseen) => return unseen.row(CHECK),
    };
    let live = leases.iter().filter(|it| now.since(it.renewed) <= it.duration + CLOCK_SLACK);
    let leaders: Vec<_> = live
        .filter_map(|it| Some(format!("{} in {}", it.holder.as_ref()?, it.namespace)))
        .collect();
    let seen = match (&leaders[..], leases.iter().max_by_key(|it| it.renewed)) {
        ([leader], _) => return Row::ok(CHECK, format!("the leader is {leader}")),
        ([_, ..], _) => {
            let seen = format!("several lead at once: {}", first_few(leaders.iter(), NAMED));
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
    if let Err(unseen) = facts.nodes.as_ref().and(facts.states.as_ref()) {
        return vec![unseen.row(CHECK)];
    }
    let fleet = &facts.fleet;
    let (mut absent, mut silent, mut heard) = (Vec::new(), Vec::new(), 0);
    for (name, node) in &fleet.nodes {
        match fleet.report(name, &node.uid) {
            None if node.labels.get(IGNORE_LABEL).is_some_and(|it| it == "true") => {}
            None => absent.push((name, node)),
            Some((state, status)) if fleet.now.since(state.heard) > status.silent_after() => {
                silent.push((name, node));
            }
            Some(_) => heard += 1,
        }
    }
    let named = |nodes: &[(&String, &Node)]| {
        let names = first_few(nodes.iter().map(|(name, _)| name), NAMED);
        format!("{}: {names}", count(nodes.len(), "node"))
    };
    let mut rows = Vec::new();
    if !absent.is_empty() {
        let mend = format!(
            "run the agent there (in the chart, see `agent.tolerations`), or label the node \
             {IGNORE_LABEL}=true"
        );
        // A control plane often has no agent, and needs none.
        let is_needed = heard + silent.len() == 0 || absent.iter().any(|(_, it)| it.gpus > 0);
        let seen = format!("no agent has reported from {}", named(&absent));
        rows.push(Row::warning(CHECK, seen, mend).problem_if(is_needed));
    }
    if !silent.is_empty() {
        let seen = format!("the agent is silent on {}", named(&silent));
        let row =
            Row::warning(CHECK, seen, "see that the node is up, and run `agent doctor` there");
        rows.push(row.problem_if(silent.iter().any(|(_, it)| !it.is_down())));
    }
    or_else(rows, Row::ok(CHECK, format!("heard from {}", count(heard, "node"))))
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
        let titles = first_few(titles.iter(), NAMED);
        let seen = format!("{tool} is installed ({titles}), and reboots without a slot");
        Row::warning(CHECK, seen, "remove it, or keep it off the nodes that nodekeeper maintains")
    });
    let unseen = lists.into_iter().filter_map(|list| Some(list.as_ref().err()?.row(CHECK)));
    or_else(found.chain(unseen).collect(), Row::ok(CHECK, "no other is installed"))
}

fn driver_taints(facts: &Facts) -> Vec<Row> {
    const CHECK: &str = "driver_taints";
    let daemon_sets = match &facts.daemon_sets {
        Ok(daemon_sets) => daemon_sets,
        Err(unseen) => return vec![unseen.row(CHECK)],
    };
    let drivers: Vec<_> = daemon_sets.iter().filter_map(|it| Some((it, it.driver()?))).collect();
    if drivers.is_empty() {
        return vec![Row::ok(CHECK, "no DaemonSet of a GPU or NIC driver was found")];
    }
    let taints = our_taints(&facts.fleet);
    let mut rows = Vec::new();
    for (driver, kind) in &drivers {
        // The network operator passes over a node for a soft taint too.
        let all = [Effect::NoSchedule, Effect::NoExecute, Effect::PreferNoSchedule];
        let effects = if *kind == Driver::Nic { &all } else { SCHEDULING };
        let untolerated: Vec<_> = (taints.iter())
            .filter(|(_, (it, _))| {
                taints::first_untolerated([it], &driver.tolerations, effects).is_some()
            })
            .collect();
        if untolerated.is_empty() {
            continue;
        }
        let is_meant =
            |node: &Node| driver.node_selector.iter().all(|(k, v)| node.labels.get(k) == Some(v));
        let carriers = untolerated.iter().flat_map(|(_, (_, nodes))| nodes.iter().copied());
        let kept_off: BTreeMap<_, _> = carriers.filter(|(_, node)| is_meant(node)).collect();
        let seen = format!(
            "{} does not tolerate {}; {}",
            driver.title(),
            first_few(untolerated.iter().map(|(text, _)| text), NAMED),
            if kept_off.is_empty() {
                "a node so tainted would wait for a driver that cannot start".to_owned()
            } else {
                format!("it cannot start on {}", first_few(kept_off.keys(), NAMED))
            }
        );
        let mend = "add a toleration for each key, with the operator Exists, where the DaemonSet \
                    comes from: its chart, ClusterPolicy or NicClusterPolicy";
        rows.push(Row::warning(CHECK, seen, mend).problem_if(!kept_off.is_empty()));
    }
    rows.extend(facts.nodes.as_ref().err().map(|unseen| unseen.row(CHECK)));
    let seen = format!("ours are tolerated by {}", count(drivers.len(), "driver DaemonSet"));
    or_else(rows, Row::ok(CHECK, seen))
}

type Carriers<'a> = Vec<(&'a String, &'a Node)>;

/// By their text. The controller's own is there even while no node has it.
fn our_taints(fleet: &Fleet) -> BTreeMap<String, (Taint, Carriers<'_>)> {
    let own = Taint { key: NOT_READY_TAINT.into(), effect: Effect::NoSchedule, ..Taint::default() };
    let mut all = BTreeMap::from([(own.to_string(), (own, Vec::new()))]);
    let is_ours = |it: &&Taint| TOLERATED_PREFIXES.iter().any(|prefix| it.key.starts_with(prefix));
    for (name, node) in &fleet.nodes {
        for taint in node.taints.iter().filter(is_ours) {
            let entry = all.entry(taint.to_string()).or_insert_with(|| (taint.clone(), Vec::new()));
            entry.1.push((name, node));
        }
    }
    all
}

#[test]
fn exactly_one_lease_should_be_held_and_fresh() {
    use super::Outcome;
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
