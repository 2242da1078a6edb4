use std::time::Duration;

use serde_json::{Value, json};

use super::*;
use crate::model::check::Check;
use crate::model::fault_summary::{Entry, FaultSummary, FormerDriver, Omitted};
use crate::model::node_state::Status;
use crate::planner::fleet::{Node, State};

fn now() -> Moment {
    Moment::default().plus(Duration::from_hours(1000 * 24))
}

fn ago(days: u64) -> Moment {
    now().minus(Duration::from_hours(days * 24))
}

/// Xid 79 on the GPU `uuid`, so many days ago. Each was over at once.
fn xid(uuid: &str, days: &[u64]) -> Entry {
    let latest: Vec<_> = days.iter().copied().map(ago).collect();
    Entry {
        check: Check::GpuXid,
        code: Some(79),
        severity: Severity::Fatal,
        device: Some("0000:1a:00.0".into()),
        serial: Some(format!("serial of {uuid}")),
        uuid: Some(uuid.into()),
        replaced: false,
        driver_version: Some("580".into()),
        occurrences: days.len().try_into().unwrap(),
        first_seen: latest[0],
        ended_at: latest.last().copied(),
        latest,
    }
}

fn warning(check: Check, days: &[u64]) -> Entry {
    Entry { check, code: None, severity: Severity::Warning, ..xid("warned", days) }
}

#[derive(Default)]
struct Cluster {
    fleet: Fleet,
    summaries: Summaries,
}

impl Cluster {
    /// Adds a node that runs the driver 580. Its rack is the first letter of its name.
    fn add(&mut self, name: &str, entries: &[Entry]) -> &mut FaultSummary {
        self.fleet.now = now();
        let labels = [("rack".to_owned(), name[..1].to_owned())].into();
        self.fleet.nodes.insert(name.into(), Node { labels, ..Node::default() });
        let driver_version = Some("580".into());
        let status = Status { heartbeat_seconds: 300, driver_version, ..Status::default() };
        let state = State { status: Some(status), heard: now(), ..State::default() };
        self.fleet.states.insert(name.into(), state);
        let summary = FaultSummary { entries: entries.to_vec(), ..FaultSummary::default() };
        self.summaries.entry(name.into()).or_insert(summary)
    }

    /// Adds `size` nodes, of which the first `failed` have had one fault.
    fn add_rack(&mut self, rack: &str, size: usize, failed: usize) {
        for index in 0..size {
            let name = format!("{rack}{index}");
            self.add(&name, (index < failed).then(|| xid(&name, &[1])).as_slice());
        }
    }

    fn report(&self, days: u64, by: &[GroupBy]) -> Report<'_> {
        report(&self.fleet, &self.summaries, Period::minutes(days * 24 * 60), by).unwrap()
    }

    /// Each group's value, its size, and how many of its nodes had a fatal fault.
    fn groups(&self, by: &str) -> Value {
        let report = self.report(30, &[by.parse().unwrap()]);
        let groups = report.groupings[0].groups.iter();
        groups.map(|group| json!([group.value, group.size, group.with_fatal.nodes])).collect()
    }

    fn ranking(&self, days: u64) -> Vec<(&str, u64, u64)> {
        let nodes = self.report(days, &[]).nodes;
        nodes.iter().map(|row| (row.name, row.totals.fatal, row.totals.warnings)).collect()
    }
}

#[test]
fn nodes_are_ranked_by_their_fatal_faults_in_the_period_and_then_by_warnings() {
    let mut cluster = Cluster::default();
    cluster.add("a", &[warning(Check::NicFlapping, &[5, 4, 3, 2, 1])]);
    cluster.add("b", &[xid("b", &[60, 50, 40, 2])]);
    cluster.add("c", &[xid("c", &[9, 8])]);
    cluster.add("d", &[]);
    assert_eq!(cluster.ranking(30), [("c", 2, 0), ("b", 1, 0), ("a", 0, 5)]);
    assert_eq!(cluster.ranking(90), [("b", 4, 0), ("c", 2, 0), ("a", 0, 5)]);
    assert_eq!(cluster.ranking(1), [("a", 0, 1)]);
}

#[test]
fn a_fault_from_before_the_period_counts_if_it_lasted_into_it() {
    let mut cluster = Cluster::default();
    for (name, ended) in [("dead", None), ("late", Some(ago(20))), ("over", Some(ago(40)))] {
        cluster.add(name, &[Entry { ended_at: ended, ..xid(name, &[60, 50]) }]);
    }
    assert_eq!(cluster.ranking(30), [("dead", 1, 0), ("late", 1, 0)]);
    let active: Vec<_> =
        cluster.report(30, &[]).nodes.iter().map(|row| row.totals.active).collect();
    assert_eq!(active, [true, false]);
}

#[test]
fn a_gpu_keeps_its_faults_when_it_is_replaced_or_moved() {
    let mut cluster = Cluster::default();
    let removed = |entry| Entry { replaced: true, ..entry };
    cluster.add("a", &[removed(xid("moved", &[9, 8])), xid("new", &[1])]);
    cluster.add("b", &[xid("moved", &[3]), warning(Check::NicErrors, &[1])]);
    cluster.add("c", &[removed(xid("returned", &[7, 6]))]);
    let row = |gpu: &GpuRow| {
        json!([gpu.serial, gpu.node, gpu.replaced, gpu.other_nodes, gpu.totals.fatal])
    };
    let expected = json!([
        ["serial of moved", "b", false, ["a"], 3],
        ["serial of returned", "c", true, [], 2],
        ["serial of new", "a", false, [], 1],
    ]);
    assert_eq!(cluster.report(30, &[]).gpus.iter().map(row).collect::<Value>(), expected);
    assert_eq!(cluster.ranking(30), [("b", 1, 1), ("a", 1, 0)]);
    assert_eq!(cluster.groups("fault")[0], json!(["Xid 79", 3, 3]));
}

#[test]
fn gpus_that_share_a_serial_or_have_no_id_are_kept_apart() {
    let mut cluster = Cluster::default();
    let on_board = |uuid| Entry { serial: Some("board".into()), ..xid(uuid, &[1]) };
    let unknown = Entry { serial: None, uuid: None, ..xid("", &[1]) };
    cluster.add("a", &[on_board("x"), on_board("y"), unknown.clone()]);
    cluster.add("b", &[unknown]);
    assert_eq!(cluster.report(30, &[]).gpus.len(), 4);
}

#[test]
fn a_bad_rack_comes_before_one_bad_node_and_before_a_large_rack() {
    let mut cluster = Cluster::default();
    cluster.add_rack("a", 9, 0);
    cluster.add("a9", &[xid("lemon", &[20, 19, 18, 17, 16, 15, 14, 13, 12, 11, 10, 9])]);
    cluster.add_rack("b", 100, 9);
    cluster.add_rack("c", 10, 8);
    cluster.add_rack("d", 1, 1);
    cluster.add_rack("e", 2, 0);
    cluster.fleet.nodes.get_mut("e0").unwrap().labels.clear();
    let expected =
        json!([["c", 10, 8], ["d", 1, 1], ["b", 100, 9], ["a", 10, 1], [null, 1, 0], ["e", 1, 0]]);
    assert_eq!(cluster.groups("rack"), expected);

    let report = cluster.report(30, &["rack".parse().unwrap()]);
    let with_lemon = json!(report.groupings[0].groups[3]);
    assert_eq!(with_lemon["withFatal"], json!({"nodes": 1, "rate": 0.1}));
    assert_eq!(with_lemon["fatalPerNode"], 1.2);
    assert_eq!(with_lemon["worstNode"], json!({"name": "a9", "fatal": 12, "warnings": 0}));
}

#[test]
fn a_driver_is_set_against_every_node_that_ran_it_in_the_period() {
    let mut cluster = Cluster::default();
    let under_575 = [Entry { driver_version: Some("575".into()), ..xid("a", &[12]) }];
    for (name, faults, upgraded) in [("a", &under_575[..], 10), ("b", &[], 10), ("c", &[], 50)] {
        let former = FormerDriver { version: "575".into(), until: ago(upgraded) };
        cluster.add(name, faults).former_drivers.push(former);
    }
    assert_eq!(cluster.groups("driver"), json!([["575", 2, 1], ["580", 3, 0]]));
}

#[test]
fn a_fault_is_set_against_every_reporting_node() {
    let mut cluster = Cluster::default();
    cluster.add_rack("a", 4, 2);
    cluster.add("b", &[Entry { code: Some(48), ..xid("b", &[5, 4, 3]) }]);
    cluster.add("c", &[warning(Check::NicErrors, &[1])]);
    let expected = json!([["Xid 79", 6, 2], ["Xid 48", 6, 1], ["nic.errors", 6, 0]]);
    assert_eq!(cluster.groups("fault"), expected);
}

#[test]
fn a_summary_is_cut_short_only_for_a_period_that_it_cannot_count() {
    let mut cluster = Cluster::default();
    cluster.add("many", &[Entry { occurrences: 9, first_seen: ago(40), ..xid("a", &[8, 2]) }]);
    cluster.add("full", &[]).omitted = Some(Omitted { entries: 3, ended_at: Some(ago(20)) });
    let cut_short = |days| cluster.report(days, &[]).gaps.cut_short;
    assert_eq!((cluster.ranking(5), cut_short(5)), (vec![("many", 1, 0)], vec![]));
    assert_eq!((cluster.ranking(10), cut_short(10)), (vec![("many", 2, 0)], vec!["many"]));
    assert_eq!((cluster.ranking(50), cut_short(50)), (vec![("many", 9, 0)], vec!["full"]));
}

#[test]
fn nodes_without_a_summary_are_named_and_are_in_no_rate() {
    let mut cluster = Cluster::default();
    cluster.add_rack("a", 4, 4);
    cluster.fleet.states.get_mut("a0").unwrap().heard = ago(1);
    cluster.summaries.remove("a1");
    cluster.fleet.states.remove("a2");
    cluster.fleet.nodes.get_mut("a3").unwrap().uid = "a later Node of that name".into();
    let expected = Gaps {
        cut_short: vec![],
        silent: vec!["a0"],
        without_summary: vec!["a1"],
        unreported: vec!["a2", "a3"],
    };
    assert_eq!(cluster.report(30, &[]).gaps, expected);
    assert_eq!(cluster.groups("rack"), json!([["a", 1, 1]]));
}

#[test]
fn any_label_can_be_named_and_one_that_no_node_has_is_refused() {
    assert_eq!("label=driver".parse(), Ok(GroupBy::Label("driver".into())));
    assert!("label=".parse::<GroupBy>().is_err());
    let mut cluster = Cluster::default();
    cluster.add_rack("a", 1, 0);
    let by = ["rakc".parse().unwrap()];
    let error = report(&cluster.fleet, &cluster.summaries, Period::minutes(1), &by).unwrap_err();
    assert!(error.to_string().starts_with("no node has the label `rakc`"));
}
