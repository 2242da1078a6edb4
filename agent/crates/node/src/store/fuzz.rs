//! Fuzzes a journal that holds a slot.

use std::fs;
use std::path::Path;

use nodekeeper_core::health::inventory::Inventory;
use nodekeeper_core::job::event;
use nodekeeper_core::job::journal::{Journal, LocalState};
use nodekeeper_core::job::lifecycle::{self, Move, Observed};
use nodekeeper_core::job::observation::Observation;
use nodekeeper_core::job::settings::MaintenanceSettings;
use nodekeeper_core::job::slot_state::SlotState;
use nodekeeper_core::job::view::View;
use nodekeeper_core::model::time::{BootId, Now, Uptime};
use serde_json::Value;
use tempfile::TempDir;

use super::Unusable;
use crate::store;

/// A copy of the stored state folder, and its journal.
fn fixture() -> (TempDir, String) {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/fixtures/state-v1");
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("rollouts")).unwrap();
    for name in ["rollouts/1.json", "rollouts/2.json"] {
        fs::copy(stored.join(name), dir.path().join(name)).unwrap();
    }
    (dir, fs::read_to_string(stored.join("journal.json")).unwrap())
}

fn read(dir: &TempDir, journal: &[u8]) -> Result<LocalState, Unusable> {
    fs::write(dir.path().join("journal.json"), journal).unwrap();
    store::read_local_state(dir.path())
}

/// Resumes the job in a later boot, with steps that succeed, until it has nothing more to record.
fn resume(mut local: LocalState) {
    let (boot, hardware) = (BootId("later".into()), Inventory::default());
    for _ in 0..1000 {
        let seen = Observed {
            now: Now::default(),
            boot: &boot,
            shutting_down: false,
            step: Some(Observation::Succeeded),
            hardware: Some((Uptime(u64::MAX), &hardware)),
        };
        let Move::Record(transition) =
            lifecycle::next(&local, &MaintenanceSettings::default(), &seen)
        else {
            return;
        };
        let before = local.clone();
        transition.apply(&mut local, &boot, seen.now);
        event::Event::of(&transition, &before, &local, seen.now.wall);
        assert_eq!(View::of(&local.journal).holds_slot, SlotState::of(&local.journal).is_held());
    }
    panic!("the engine would write its journal for ever");
}

#[test]
fn a_damaged_journal_is_refused_or_can_be_resumed() {
    let (dir, journal) = fixture();
    let words = ["pending", "in_progress", "complete", "verify", "reboot", "fetch", "true", "[]"];
    fuzz::run(&[&journal], &words, |input| {
        let Ok(local) = read(&dir, input) else { return false };
        // The slot is free only if the file says so.
        let written: Value = serde_json::from_slice(input).unwrap();
        let says_free =
            ["/job", "/job/slot"].iter().any(|key| written.pointer(key) == Some(&Value::Null));
        assert!(SlotState::of(&local.journal).is_held() || says_free);

        let stored = serde_json::to_vec(&local.journal).unwrap();
        assert_eq!(serde_json::from_slice::<Journal>(&stored).unwrap(), local.journal);
        resume(local);
        true
    });
}

#[test]
fn a_damaged_key_does_not_read_as_nothing() {
    let (dir, journal) = fixture();
    for key in ["job", "slot", "running", "halt"] {
        let damaged = journal.replace(&format!("\"{key}\""), "\"other\"");
        assert!(matches!(read(&dir, damaged.as_bytes()), Err(Unusable::Corrupt { .. })), "{key}");
    }
}
