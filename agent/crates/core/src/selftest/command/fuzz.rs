//! Fuzzes the output of self-test commands.

use std::collections::BTreeSet;

use super::merge::{MAX_MESSAGE, MAX_RESULTS};
use super::samples::{command, dcgm_4, exited, failure, good_outputs, gpus};
use super::{Finished, Format};
use crate::selftest::result::{Outcome, TestResult};
use crate::text;

const WORDS: [&str; 10] =
    ["Fail", "Skip", "Warn", "FAILED", "N/A", "inf", "[]", "{}", "device=", "Failed status"];

#[test]
fn any_output_gives_bounded_results_that_can_be_stored_and_shown() {
    let mut examples = good_outputs().map(|(_, output)| output).to_vec();
    examples.push(dcgm_4(&failure(58, 2, "a mismatch")).to_string());
    let examples: Vec<_> = examples.iter().map(String::as_str).collect();
    let commands = [
        command("dcgm"),
        command("nccl").requiring(100.0),
        command("ib_write_bw"),
        command("exit"),
    ];
    let gpus = gpus();
    fuzz::run(&examples, &WORDS, |input| {
        let output = String::from_utf8_lossy(input);
        let mut is_understood = false;
        for command in &commands {
            let clean = command.judge(&exited(0, &output), &gpus);
            let bad = command.judge(&Finished { stderr: &output, ..exited(1, &output) }, &gpus);
            assert_well_formed(&clean);
            assert_well_formed(&bad);
            assert!(bad.iter().any(|test| test.result != Outcome::Passed));
            let reads_output = command.format != Format::Exit;
            is_understood |= reads_output && clean.iter().any(|t| t.result != Outcome::Unknown);
        }
        is_understood
    });
}

fn assert_well_formed(results: &[TestResult]) {
    assert!((1..=MAX_RESULTS).contains(&results.len()));
    let devices: BTreeSet<_> = results.iter().map(|test| &test.device).collect();
    assert_eq!(devices.len(), results.len());
    for test in results {
        assert_eq!(test.name, "t");
        assert!((1..=MAX_MESSAGE).contains(&test.message.chars().count()));
        assert!(test.value.is_none_or(f64::is_finite));
        for shown in test.device.iter().chain([&test.message]) {
            assert_eq!(&text::printable(shown), shown);
        }
    }
}
