use serde_json::json;

use super::{Assignment, reconcile};
use crate::health::inventory::Inventory;
use crate::job::journal::{Grant, GrantState, LocalState, Revision};
use crate::job::lifecycle::{self, Move, Observed};
use crate::job::plan;
use crate::job::settings::MaintenanceSettings;
use crate::job::transition::Transition;
use crate::model::node_state;
use crate::model::rollout::Rollout;
use crate::model::time::{BootId, Moment, Now};

fn document(version: &str) -> String {
    let package = json!({"name": "p", "version": version, "stages": {"apply": {"run": "x"}}});
    json!({"name": "r", "verify": "hardware", "packages": [package]}).to_string()
}

fn boot() -> BootId {
    BootId("boot".into())
}

/// A node with a job for version 1, after these transitions.
fn node_after(transitions: &[Transition]) -> LocalState {
    let planned: Rollout = serde_json::from_str(&document("1")).unwrap();
    let mut local = LocalState::default();
    let job = plan::job(&local, &planned, Revision(1), &boot(), Now::default());
    local.journal.last_revision = job.revision;
    local.documents.insert(job.revision, planned.into());
    local.journal.job = Some(job);
    for transition in transitions {
        transition.apply(&mut local, &boot(), Now::default());
    }
    local
}

/// Grant 2, with this version of the Rollout.
fn assignment(version: &str) -> Assignment {
    let since = Moment::default();
    let (rollout, document) = ("r".to_owned(), document(version).into());
    let work =
        node_state::Work { rollout, id: version.into(), document, since, ..Default::default() };
    let grant = json!({
        "number": 2, "rollout": "r", "drained": true, "since": since, "returnWithin": "1h",
    });
    let spec = json!({"nodeUid": "a", "work": [work], "grant": grant});
    Assignment::new(&serde_json::from_value(spec).unwrap(), None, "a")
}

#[test]
fn a_job_claims_no_grant_that_comes_with_an_edit_of_its_rollout() {
    let claimable = |version| assignment(version).claimable(&node_after(&[]));
    assert_eq!([claimable("1"), claimable("2")], [Some(2), None]);
}

#[test]
fn a_job_that_is_abandoned_before_it_has_begun_gives_its_grant_back() {
    let grant = |state| Transition::Grant(Grant::new(2, state));
    let claimed = grant(GrantState::Claimed);
    let local = node_after(&[claimed, Transition::Abort, Transition::AbandonRequest(1, None)]);
    assert_eq!(reconcile(&local, &assignment("1")), Some(grant(GrantState::Closed)));
}

#[test]
fn an_edit_takes_over_a_job_that_is_set_aside_and_its_requested_reboot() {
    let mut local = node_after(&[
        Transition::TakeSlot(Inventory::default()),
        Transition::Abort,
        Transition::Grant(Grant::new(1, GrantState::Closed)),
        Transition::RebootInJob { reason: String::new() },
        Transition::Retry,
    ]);
    let (edited, boot, now) = (assignment("2"), boot(), Now::default());
    reconcile(&local, &edited).unwrap().apply(&mut local, &boot, now);
    let settings = MaintenanceSettings { enabled: true, ..MaintenanceSettings::default() };
    let seen = Observed { now, boot: &boot, shutting_down: false, step: None, hardware: None };
    let Move::Record(takeover) = lifecycle::next(&local, &settings, &seen) else { panic!() };
    takeover.apply(&mut local, &boot, now);

    assert_eq!(edited.claimable(&local), Some(2));
    assert!(local.journal.job.unwrap().requested_reboot().is_some());
}
