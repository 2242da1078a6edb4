use std::time::Duration;

use super::dry_run::{DisruptionBudget, would_block};
use super::report::{Drained, LeftBecause};
use super::treatment::{OUR_LABEL, OUR_NAME};
use super::{DrainStep, count, next_step};
use crate::model::period::Period;
use crate::model::pod::{Owner, Phase, Placement, Pod};
use crate::model::selection::{Drain, Labels, Selector};
use crate::model::time::Moment;
use crate::planner::writes::DrainOrder;

fn pod(name: &str) -> Pod {
    Pod { namespace: "ml".into(), name: name.into(), uid: name.into(), ..Pod::default() }
}

/// A pod of the workload `web`.
fn replica(name: &str, placement: Placement) -> Pod {
    Pod { name_prefix: Some("web-".into()), placement, ..pod(name) }
}

fn order(settings: Drain) -> DrainOrder {
    DrainOrder { node: "a".into(), settings, recorded: None }
}

fn second(seconds: u64) -> Moment {
    Moment::default().plus(Duration::from_secs(seconds))
}

fn step<'a>(pods: &'a [Pod], order: &DrainOrder) -> DrainStep<'a> {
    next_step(pods, order, None, second(0))
}

/// The step once the Node has recorded what the drain asks it to.
fn recorded_step<'a>(pods: &'a [Pod], order: &mut DrainOrder) -> DrainStep<'a> {
    order.recorded = step(pods, order).report.to_record.or(order.recorded.take());
    step(pods, order)
}

fn blocked_reason(step: DrainStep) -> String {
    let Drained::Blocked(cause) = step.report.drained else { panic!("{:?}", step.report) };
    cause
}

#[test]
fn one_blocking_pod_stops_every_eviction() {
    let pods = [pod("a"), Pod { has_empty_dir: true, ..pod("b") }];
    let blocked = step(&pods, &order(Drain::default()));
    assert!(blocked.evict.is_empty());
    assert!(blocked_reason(blocked).starts_with("pod ml/b "));
    let allowed = Drain { evict_empty_dir: true, ..Drain::default() };
    assert_eq!(step(&pods, &order(allowed)).evict.len(), 2);
}

#[test]
fn the_pods_of_the_node_and_our_own_are_left() {
    let labels = Labels::from([(OUR_LABEL.into(), OUR_NAME.into())]);
    let pods = [Pod { owner: Owner::Node, ..pod("a") }, Pod { labels, ..pod("b") }, pod("c")];
    let step = next_step(&pods, &order(Drain::default()), Some("ml/c"), second(0));
    assert_eq!(step.report.drained, Drained::Yes);
}

#[test]
fn a_skipped_pod_is_left_whatever_else_is_true_of_it() {
    let all = Some(Selector::default());
    let settings = Drain { skip: all.clone(), wait_for: all, ..Drain::default() };
    let pods = [Pod { owner: Owner::Unmanaged, asks_for_gpus: true, ..pod("a") }];
    assert!(!count(&pods, &settings, second(0)).cannot_be_drained);
    assert_eq!(would_block(&pods[0], &settings, &[], second(0)), None);
    assert_eq!(step(&pods, &order(settings)).report.drained, Drained::Yes);
}

#[test]
fn a_terminating_pod_is_waited_for_and_a_finished_one_is_not() {
    let terminating = |name| Pod { grace_ends: Some(second(30)), ..pod(name) };
    let pods = [Pod { phase: Phase::Finished, ..terminating("a") }, terminating("b")];
    let step = step(&pods, &order(Drain::default()));
    assert_eq!((step.report.drained, step.evict.len()), (Drained::Soon("ml/b".into()), 0));
}

#[test]
fn an_overdue_pod_is_named_and_skipped_only_if_the_settings_say_so() {
    let pods = [pod("a"), Pod { grace_ends: Some(second(30)), ..pod("b") }];
    let never = order(Drain::default());
    let at = |seconds, order| next_step(&pods, order, None, second(seconds));
    assert_eq!(at(34, &never).report.drained, Drained::Soon("ml/a".into()));
    assert_eq!(at(42, &never).evict, [&pods[0]]);
    assert!(
        blocked_reason(at(42, &never)).contains("ml/b is still terminating, and is overdue by 10s")
    );
    assert_eq!(at(30 + 7200, &never).report, at(30 + 10_799, &never).report);
    assert!(count(&pods, &never.settings, second(42)).cannot_be_drained);
    assert!(would_block(&pods[1], &never.settings, &[], second(42)).is_some());

    let soon = order(Drain { skip_wait_for_delete: Some(Period::minutes(5)), ..Drain::default() });
    assert_eq!(at(329, &soon).report.until, Some(second(330)));
    assert_eq!(at(330, &soon).report.left[0].cause, LeftBecause::Overdue);
    assert!(!count(&pods, &soon.settings, second(42)).cannot_be_drained);
}

#[test]
fn a_pod_that_could_come_back_is_recorded_before_it_is_evicted_and_its_replacement_is_left() {
    for (placement, cause) in [
        (Placement::ToleratesCordon, LeftBecause::ToleratesCordon),
        (Placement::NamesNode, LeftBecause::NamesNode),
    ] {
        let mut order = order(Drain::default());
        let found = [pod("a"), replica("web-1", placement)];
        assert_eq!(step(&found, &order).evict, [&found[0]]);
        assert_eq!(recorded_step(&found, &mut order).evict.len(), 2);

        let replaced = [replica("web-2", placement)];
        let DrainStep { report, evict } = recorded_step(&replaced, &mut order);
        assert_eq!((report.drained, report.left[0].cause, evict.len()), (Drained::Yes, cause, 0));

        let with_gpus = [Pod { asks_for_gpus: true, ..replica("web-3", placement) }];
        assert!(blocked_reason(recorded_step(&with_gpus, &mut order)).contains("asks for GPUs"));
    }
}

#[test]
fn a_late_pod_is_evicted_unless_it_tolerates_the_cordon_or_has_come_back() {
    let mut order = order(Drain::default());
    recorded_step(&[], &mut order);
    let late = [
        pod("bound-by-a-slow-scheduler"),
        replica("web-1", Placement::NamesNode),
        Pod { placement: Placement::ToleratesCordon, ..pod("x") },
    ];
    assert_eq!(recorded_step(&late, &mut order).evict, [&late[0], &late[1]]);
    order.settings.wait_for = Some(Selector::default());
    assert!(blocked_reason(step(&late[2..], &order)).contains("drain.waitFor"));
}

#[test]
fn budgets_block_a_pod_as_the_api_server_would() {
    let budget = |allows_disruption, allows_unready| DisruptionBudget {
        namespace: "ml".into(),
        name: "b".into(),
        selector: Selector::default(),
        allows_disruption,
        allows_unready,
    };
    let ready = || Pod { is_ready: true, ..pod("a") };
    let blocks =
        |pod, budgets: &[_]| would_block(&pod, &Drain::default(), budgets, second(0)).is_some();
    let (exhausted, two) = ([budget(false, true)], [budget(true, true), budget(true, true)]);
    assert!(blocks(ready(), &exhausted) && !blocks(ready(), &two[1..]));
    assert!(!blocks(pod("unready"), &exhausted) && blocks(pod("unready"), &[budget(false, false)]));
    assert!(blocks(pod("unready"), &two));
    assert!(!blocks(Pod { phase: Phase::Pending, ..pod("a") }, &two));
    assert!(!blocks(Pod { namespace: "web".into(), ..ready() }, &two));
    let waiting = Drain { wait_for: Some(Selector::default()), ..Drain::default() };
    assert_eq!(would_block(&ready(), &waiting, &exhausted, second(0)), None);
}
