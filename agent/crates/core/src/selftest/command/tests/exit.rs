//! The rules of the format `exit`.

use crate::selftest::command::Finished;
use crate::selftest::command::merge::{MAX_MESSAGE, MAX_RESULTS};
use crate::selftest::command::samples::{command, exited, outcomes};
use crate::text;

#[test]
fn the_exit_code_decides_however_much_was_printed() {
    for (code, expected) in [(0, "passed"), (1, "failed"), (2, "unknown"), (127, "unknown")] {
        let run = Finished { is_truncated: true, ..exited(code, "text") };
        assert_eq!(outcomes(&command("exit").judge(&run, &[])), format!("node {expected}"));
    }
}

#[test]
fn the_message_is_the_first_line_of_stdout_or_else_of_stderr() {
    for (stdout, stderr, expected) in
        [("\nout\nmore", "err", "out"), ("", "err", "err"), ("", "", "the command exited with 1")]
    {
        let run = Finished { stderr, ..exited(1, stdout) };
        assert_eq!(command("exit").judge(&run, &[])[0].message, expected);
    }
}

#[test]
fn a_line_names_its_device_in_any_spelling() {
    let stdout = "starting\ndevice=1 too hot\ndevice=GPU-1abc too slow\ndevice=1 too hot\n\
                  device=00000000:1B:00.0 wrong sums\ndevice=mlx5_0 flaps\ndevice=$x nonsense\n";
    let results = command("exit").on_exit(1, stdout);
    assert_eq!(outcomes(&results), "gpu0 failed, gpu1 failed, mlx5_0 failed");
    assert_eq!(results[1].message, "too hot; too slow");
    assert_eq!(outcomes(&command("exit").on_exit(0, stdout)), "node passed");
}

#[test]
fn a_flood_of_output_gives_bounded_results() {
    let lines = (0..1000).map(|n| format!("device=d{n} {}", "é\x1b".repeat(400)));
    let results = command("exit").on_exit(1, &text::join(lines, "\n"));
    assert_eq!(results.len(), MAX_RESULTS);
    assert_eq!(results[0].message.chars().count(), MAX_MESSAGE);
    assert!(results[0].message.starts_with("é\\u{1b}"));
}
