//! The rules that hold for every format. Each format's own are in its file.

mod dcgm;
mod exit;
mod ib_write_bw;
mod nccl;

use serde_json::json;

use super::samples::{command, exited, good_outputs, gpus, outcomes};
use super::{Ending, Finished, Format, TestCommand};
use crate::model::period::Period;
use crate::selftest::result::{Outcome, TestResult};

fn all_are(outcome: Outcome, results: &[TestResult]) -> bool {
    !results.is_empty() && results.iter().all(|test| test.result == outcome)
}

#[test]
fn a_good_output_passes_and_every_truncation_of_it_is_unknown() {
    for (format, output) in good_outputs() {
        let command = command(format);
        assert!(all_are(Outcome::Passed, &command.on_exit(0, &output)), "{output}");
        for length in 0..output.len() {
            let cut = &output[..length];
            assert!(all_are(Outcome::Unknown, &command.on_exit(0, cut)), "{cut}");
        }
    }
}

#[test]
fn a_good_output_is_unknown_if_the_command_ended_badly() {
    for (format, output) in good_outputs() {
        let endings = [Ending::Exited(1), Ending::Exited(205), Ending::Signalled, Ending::TimedOut];
        let runs = endings.map(|ending| Finished { ending, ..exited(0, &output) });
        for run in runs.into_iter().chain([Finished { is_truncated: true, ..exited(0, &output) }]) {
            assert!(all_are(Outcome::Unknown, &command(format).judge(&run, &gpus())), "{run:?}");
        }
    }
}

#[test]
fn the_output_of_another_program_is_unknown() {
    for (format, output) in good_outputs() {
        for other in ["dcgm", "nccl", "ib_write_bw"].into_iter().filter(|other| *other != format) {
            assert_eq!(outcomes(&command(other).on_exit(0, &output)), "node unknown");
        }
    }
}

#[test]
fn a_command_that_gave_no_answer_says_why() {
    let cases = [
        (Ending::NotStarted("no such file".into()), "`prog` could not be started: no such file"),
        (
            Ending::TimedOut,
            "`prog` did not finish within 15m; raise its `timeout` if it needs longer",
        ),
        (Ending::Signalled, "`prog` was killed by a signal (stderr: two / three)"),
    ];
    for (ending, message) in cases {
        let run = Finished { ending, stderr: "one\ntwo\n\nthree\n", ..exited(0, "") };
        let expected = TestResult::new("t", Outcome::Unknown, message);
        assert_eq!(command("exit").judge(&run, &[]), [expected]);
    }
}

#[test]
fn an_entry_has_defaults_and_refuses_unknown_keys() {
    let read = serde_json::from_value::<TestCommand>;
    let entry = read(json!({"name": "burn", "command": ["burn"]})).unwrap();
    assert_eq!((entry.format, entry.timeout), (Format::Exit, Period::minutes(15)));
    assert!(read(json!({"name": "burn", "command": ["burn"], "at_least": 1})).is_err());
    let entry = read(json!({"name": "a", "command": ["a"], "format": "nccl", "atLeast": 430}));
    assert_eq!(entry.unwrap().at_least, Some(430.0));
}

#[test]
fn a_limit_must_be_a_positive_number_in_a_format_that_measures() {
    for (format, measures) in
        [("nccl", true), ("ib_write_bw", true), ("dcgm", false), ("exit", false)]
    {
        assert_eq!(command(format).validate(), Ok(()));
        assert_eq!(command(format).requiring(1.5).validate().is_ok(), measures);
        for limit in [0.0, -1.0, f64::NAN, f64::INFINITY] {
            assert!(command(format).requiring(limit).validate().is_err(), "{format} {limit}");
        }
    }
}
