//! Power cuts. The guest never writes back its page cache unasked, so a cut loses all unsynced
//! data.

use rig::{Guest, assert_has};
use serde_json::{Value, json};

use super::{TRACE, gated, package};

/// A stage that leaves a file in the page cache.
fn writes(file: &str) -> String {
    format!("{TRACE}; echo whole > /root/{file}")
}

/// Cuts the power as soon as the console shows `cue`.
#[track_caller]
fn cut_at(guest: &mut Guest, cue: &str) {
    guest.await_console(cue);
    guest.cut_power();
    guest.power_on();
    let journal = guest.try_run("cat /var/lib/nodekeeper/journal.json").json();
    assert_has(&journal, json!({"version": 1}));
}

fn count(trace: &[String], line: &str) -> usize {
    trace.iter().filter(|traced| *traced == line).count()
}

#[test]
#[ignore = "needs tests/run --all"]
fn a_file_that_a_finished_step_did_not_sync_is_there_in_the_end() {
    let mut guest = Guest::with_deb();
    let stages = json!({
        "prepare": {"run": writes("unchecked")},
        "apply": {"run": writes("checked"), "check": "grep -q whole /root/checked"},
        "config": {"run": gated("config"), "check": "true"},
    });
    guest.submit(package("p", &[], json!({"stages": stages})));
    cut_at(&mut guest, "at config");
    guest.run("touch config");
    guest.await_done();
    // `apply` ran twice, which shows that the power cut did lose its file.
    assert_eq!(guest.trace(), ["p prepare", "p apply", "p config", "p apply", "p config"]);

    // Nothing checks a job's files after it completes, so they must be on disk by then.
    let stages = json!({"apply": {"run": writes("last"), "check": "true"}});
    guest.submit(package("q", &[], json!({"stages": stages})));
    guest.await_status(json!({"maintenance": {"job": null, "packages": [{"name": "q", "stage": "verify", "state": "complete"}]}}));
    cut_at(&mut guest, "");
    guest.await_done();
    assert_eq!(guest.run("cat unchecked checked last"), "whole\nwhole\nwhole\n");
    assert_eq!(count(&guest.trace(), "q apply"), 1);
}

#[test]
#[ignore = "needs tests/run --all"]
fn a_cut_just_after_the_reboot_is_recorded_counts_as_the_reboot() {
    let mut guest = Guest::with_deb();
    let ask = "echo reboot asked for > /dev/ttyS0; sleep 60; systemctl reboot";
    guest.configure(&json!({"maintenance": {"rebootCommand": ["sh", "-c", ask]}}));
    let stages: Value = json!({
        "apply": {"run": writes("file"), "check": "true"},
        "postInterrupt": {"run": gated("after"), "check": "true"},
    });
    guest.submit(package("p", &[], json!({"interrupt": {"type": "reboot"}, "stages": stages})));
    cut_at(&mut guest, "reboot asked for");
    cut_at(&mut guest, "at after");
    guest.await_status(json!({"maintenance": {"holdsSlot": true}}));
    guest.run("touch after");
    guest.await_done();
    // The stage's check passes without the file, so only the sync before the reboot can have saved
    // it.
    assert_eq!(guest.run("cat file"), "whole\n");
    assert_eq!(guest.trace(), ["p apply", "p post-interrupt", "p post-interrupt"]);
    assert_eq!(guest.reboots(), 0);
    let is_asking =
        |event: &&Value| event["stage"] == "interrupt" && event["state"] == "in_progress";
    assert_eq!(guest.history().as_array().unwrap().iter().filter(is_asking).count(), 1);
}
