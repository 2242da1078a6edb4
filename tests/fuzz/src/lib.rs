//! A seeded mutation fuzzer for unit tests. `FUZZ_ROUNDS` and `FUZZ_SEED` give a long run.

use std::ops::Range;

use fastrand::Rng;

const MAX_CORPUS: usize = 256;
const MAX_BYTES: usize = 16 * 1024;
/// What tends to break a parser of any format.
const WORDS: [&str; 20] = [
    "",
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

/// Gives `check` the `examples`, and then mutations of them and of what it has accepted since.
///
/// `check` asserts what must hold of any input, and says whether the parser accepted this one.
pub fn run(examples: &[&str], words: &[&str], mut check: impl FnMut(&[u8]) -> bool) {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (rounds, mut rng) = (setting("FUZZ_ROUNDS", 2000), Rng::with_seed(setting("FUZZ_SEED", 1)));
    let mut check = |input: &[u8]| {
        let _shown = Shown(input);
        check(input)
    };
    let mut corpus: Vec<_> = examples.iter().map(|it| it.as_bytes().to_vec()).collect();
    for example in &corpus {
        assert!(check(example), "it refuses the example {}", example.escape_ascii());
    }
    let (words, mut accepted) = ([&WORDS, words].concat(), 0);
    for _ in 0..rounds {
        // Half start afresh, since inputs drift towards whatever the parser ignores.
        let among = if rng.bool() { examples.len() } else { corpus.len() };
        let mut input = corpus[rng.usize(..among)].clone();
        for _ in 0..1 << rng.u8(..3) {
            let donor = &corpus[rng.usize(..corpus.len())];
            mutate(&mut input, donor, &words, &mut rng);
        }
        input.truncate(MAX_BYTES);
        if check(&input) {
            accepted += 1;
            if corpus.len() == MAX_CORPUS {
                corpus.swap_remove(rng.usize(examples.len()..MAX_CORPUS));
            }
            corpus.push(input);
        }
    }
    println!("{}: {accepted} of {rounds} accepted", std::thread::current().name().unwrap_or(""));
    assert!(accepted >= rounds / 100, "too few inputs got past the parser to test anything");
}

fn mutate(input: &mut Vec<u8>, donor: &[u8], words: &[&str], rng: &mut Rng) {
    let place = piece(input, rng);
    let with = match rng.u8(..8) {
        0 => input[place.clone()].iter().map(|byte| byte ^ 1 << rng.u8(..8)).collect(),
        1 => Vec::new(),
        2 => input[place.clone()].repeat(rng.usize(2..10)),
        3 | 4 => donor[piece(donor, rng)].to_vec(),
        _ => words[rng.usize(..words.len())].into(),
    };
    input.splice(place, with);
}

/// A point, a byte, a word, a line, or all from a point on.
fn piece(bytes: &[u8], rng: &mut Rng) -> Range<usize> {
    let at = rng.usize(..=bytes.len());
    let around = |is_edge: fn(&u8) -> bool| {
        let start = bytes[..at].iter().rposition(is_edge).map_or(0, |it| it + 1);
        start..bytes[at..].iter().position(is_edge).map_or(bytes.len(), |it| at + it)
    };
    match rng.u8(..12) {
        0 | 1 => at..at,
        2 | 3 => at..bytes.len().min(at + 1),
        4..=8 => around(|it| !it.is_ascii_alphanumeric()),
        9 | 10 => around(|it| *it == b'\n'),
        _ => at..bytes.len(),
    }
}

/// Prints the input that a test failed on.
struct Shown<'a>(&'a [u8]);

impl Drop for Shown<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the input: b\"{}\"", self.0.escape_ascii());
        }
    }
}
