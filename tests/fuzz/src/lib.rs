//! Feeds generated inputs to a fuzz test.
//!
//! An ordinary test run is short and seeded. `tests/fuzz/campaign` builds the same tests with
//! `--cfg fuzzing`, which hands them to libFuzzer for a long run with coverage feedback.

#[cfg(fuzzing)]
mod coverage_guided;
#[cfg(not(fuzzing))]
mod seeded;

#[cfg(fuzzing)]
use coverage_guided as engine;
#[cfg(not(fuzzing))]
use seeded as engine;

/// Words that tend to break a parser of any format.
const COMMON_WORDS: [&str; 19] = [
    " ",
    "\n",
    "\0",
    "\x1b[2J",
    "é",
    "\u{202e}",
    "0",
    "-1",
    "+4",
    "255",
    "256",
    "4294967295",
    "4294967296",
    "18446744073709551615",
    "1e999",
    "NaN",
    "null",
    "..",
    "/",
];

/// Calls `check` with each of the `examples`, and then with mutations of them, which may contain
/// `words`.
///
/// `check` asserts what must hold of any input, and returns whether the parser accepted this one.
pub fn run(examples: &[&str], words: &[&str], mut check: impl FnMut(&[u8]) -> bool) {
    for example in examples {
        assert!(check(example.as_bytes()), "the parser refuses the example {example:?}");
    }
    engine::run(examples, &[&COMMON_WORDS, words].concat(), check);
}
