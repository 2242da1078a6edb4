//! The short, repeatable run. `FUZZ_ROUNDS` and `FUZZ_SEED` change its length and its inputs.
//!
//! `mutatis` replaces, inserts, removes and swaps the tokens of an input. Without coverage feedback,
//! a change to a whole token is much more likely to get past a parser than a change to a byte.

use std::{env, thread};

use mutatis::{Session, mutators};

/// Indexes into a [`Vocabulary`].
type Tokens = Vec<usize>;

pub fn run(examples: &[&str], words: &[&str], mut check: impl FnMut(&[u8]) -> bool) {
    let rounds = setting("FUZZ_ROUNDS", 2000);
    let mut session = Session::new().seed(setting("FUZZ_SEED", 1));
    let mut vocabulary = Vocabulary::default();
    let mut corpus: Vec<Tokens> =
        examples.iter().map(|example| vocabulary.add_example(example)).collect();
    vocabulary.add_words(words);
    let mut mutator = mutators::vec(mutators::mrange(0..=vocabulary.tokens.len() - 1));

    let mut accepted = 0;
    for round in 0..rounds {
        // Every other round starts from an example, since inputs drift towards what the parser ignores.
        let candidates = if round % 2 == 0 { examples.len() } else { corpus.len() };
        let start = session.generate_with(&mut mutators::mrange(0..=candidates - 1));
        let mut tokens = corpus.get(start.unwrap_or(0)).cloned().unwrap_or_default();
        for _ in 0..1 << (round % 3) {
            let mutation = session.mutate_with(&mut mutator, &mut tokens);
            assert!(mutation.is_ok(), "cannot mutate an input: {mutation:?}");
        }
        let mut input = vocabulary.bytes_of(&tokens);
        // A torn write or a bad disk does not respect tokens, so some inputs are damaged bytewise too.
        let position = session.generate_with(&mut mutators::mrange(0..=input.len())).unwrap_or(0);
        match (round % 11, input.get_mut(position)) {
            (0, _) => input.truncate(position),
            (1, Some(byte)) => *byte ^= 1 << (round % 8),
            _ => {}
        }
        let _printed_on_panic = PrintOnPanic(&input);
        if check(&input) {
            accepted += 1;
            corpus.push(tokens);
        }
    }
    println!("{}: {accepted} of {rounds} accepted", thread::current().name().unwrap_or(""));
    assert!(accepted >= rounds / 100, "too few inputs got past the parser to test anything");
}

#[expect(clippy::expect_used, reason = "a mistyped setting must fail the test")]
fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("it must be a whole number"))
}

/// The pieces that inputs are made of. A token that is listed twice is chosen twice as often.
#[derive(Default)]
struct Vocabulary {
    tokens: Vec<Vec<u8>>,
}

impl Vocabulary {
    /// Splits `example` into runs of letters and digits, and single other bytes.
    fn add_example(&mut self, example: &str) -> Tokens {
        let first = self.tokens.len();
        let is_one_word = |a: &u8, b: &u8| a.is_ascii_alphanumeric() && b.is_ascii_alphanumeric();
        self.tokens.extend(example.as_bytes().chunk_by(is_one_word).map(<[u8]>::to_vec));
        let tokens = (first..self.tokens.len()).collect();
        self.tokens.extend(example.split_inclusive('\n').map(Vec::from));
        tokens
    }

    /// Adds `words`, the empty token and invalid UTF-8, until they are half of the vocabulary.
    fn add_words(&mut self, words: &[&str]) {
        let mut added: Vec<&[u8]> = words.iter().map(|word| word.as_bytes()).collect();
        added.extend([&b""[..], b"\xff"]);
        let count = self.tokens.len().max(added.len());
        self.tokens.extend(added.into_iter().cycle().take(count).map(<[u8]>::to_vec));
    }

    fn bytes_of(&self, tokens: &Tokens) -> Vec<u8> {
        tokens.iter().filter_map(|&index| self.tokens.get(index)).flatten().copied().collect()
    }
}

/// Prints the input that a test failed on.
struct PrintOnPanic<'a>(&'a [u8]);

impl Drop for PrintOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the input: b\"{}\"", self.0.escape_ascii());
        }
    }
}
