//! Replaces secret values in a stream of output, however the stream is cut into reads.

use aho_corasick::automaton::{Automaton, StateID};
use aho_corasick::nfa::noncontiguous::NFA;
use aho_corasick::{Anchored, MatchError};

const MASK: &[u8] = b"***";
/// A shorter line of a value, such as the `},` of a JSON key file, says nothing by itself.
const SHORTEST_LINE: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error("the secrets cannot be masked: {0}")]
pub enum MaskError {
    Build(#[from] aho_corasick::BuildError),
    Search(#[from] MatchError),
}

/// The crate's own `stream_replace_all` stops at the shortest match, and would show the rest of a
/// value that begins with another. So this steps through the automaton, and masks every match.
pub struct Masker {
    automaton: NFA,
    start: StateID,
    state: StateID,
    /// Output that may yet turn out to be part of a value. `None` is a byte that has.
    held: Vec<Option<u8>>,
    /// The output so far ends with a mask, which covers any masked bytes that follow.
    ends_masked: bool,
}

impl Masker {
    pub fn new<'a>(values: impl IntoIterator<Item = &'a [u8]>) -> Result<Self, MaskError> {
        let automaton =
            NFA::builder().prefilter(false).build(values.into_iter().flat_map(forms))?;
        let start = automaton.start_state(Anchored::No)?;
        Ok(Self { automaton, start, state: start, held: Vec::new(), ends_masked: false })
    }

    /// Takes the next bytes, and returns as much of the output as is settled.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        if self.automaton.patterns_len() == 0 {
            return bytes.to_vec();
        }
        let mut settled = 0;
        for &byte in bytes {
            self.held.push(Some(byte));
            self.state = self.automaton.next_state(Anchored::No, self.state, byte);
            if self.state == self.start {
                settled = self.held.len();
            } else if self.automaton.is_match(self.state) {
                let length = self.longest_match();
                self.held.iter_mut().rev().take(length).for_each(|byte| *byte = None);
            }
        }
        let out_of_reach = self.held.len().saturating_sub(self.automaton.max_pattern_len());
        self.release(settled.max(out_of_reach))
    }

    /// Ends the stream, and returns what was held back. Another stream may follow.
    pub fn finish(&mut self) -> Vec<u8> {
        let rest = self.release(self.held.len());
        (self.state, self.ends_masked) = (self.start, false);
        rest
    }

    /// Masks a text that is not part of a stream.
    pub fn text(&mut self, text: &str) -> String {
        let masked = [self.push(text.as_bytes()), self.finish()].concat();
        String::from_utf8_lossy(&masked).into_owned()
    }

    fn longest_match(&self) -> usize {
        let Self { automaton, state, .. } = self;
        let length = |index| automaton.pattern_len(automaton.match_pattern(*state, index));
        (0..automaton.match_len(*state)).map(length).max().unwrap_or(0)
    }

    fn release(&mut self, count: usize) -> Vec<u8> {
        let mut output = Vec::with_capacity(count);
        for byte in self.held.drain(..count) {
            match byte {
                Some(byte) => output.push(byte),
                None if self.ends_masked => {}
                None => output.extend(MASK),
            }
            self.ends_masked = byte.is_none();
        }
        output
    }
}

/// The value and each of its lines, without the white space around them. A shell drops a last
/// newline, and programs indent, prefix or join the lines of a key.
fn forms(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    let whole = value.trim_ascii();
    let lines = whole.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let lines = lines.filter(|line| (SHORTEST_LINE..whole.len()).contains(&line.len()));
    lines.chain((!whole.is_empty()).then_some(whole))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "-----BEGIN KEY-----\nMIIEvQIBADAN\nAQ==\n-----END KEY-----\n";

    fn masker(values: &[&str]) -> Masker {
        Masker::new(values.iter().map(|value| value.as_bytes())).unwrap()
    }

    #[test]
    fn a_value_is_masked_wherever_the_reads_end() {
        for (values, output, expected) in [
            (&["hunter2"][..], "a hunter2, hunhunter2 hunter", "a ***, hun*** hunter"),
            (&["hunter2\n"], "[hunter2] hunter2\n", "[***] ***\n"),
            (&["abc", "abcdef"], "abcdef abcde", "*** ***de"),
            (&["abcd", "cdef"], "xabcdefx", "x***x"),
            (&["bc", "abcd"], "abcx abcd", "a***x ***"),
            (&["aab"], "aaaaaaab", "aaaaa***"),
            (&[KEY], &format!("key: {KEY}done"), "key: ***\ndone"),
            (&[KEY], "> MIIEvQIBADAN\r\n> AQ==\r\n", "> ***\r\n> ***\r\n"),
            (&["{\n \"pin\": 1\n}"], "{ \"pin\": 1 }", "{ *** }"),
            (&["", " \n"], "a \nb", "a \nb"),
        ] {
            let mut masker = masker(values);
            for size in 1..=output.len() {
                let reads = output.as_bytes().chunks(size);
                let mut masked: Vec<u8> = reads.flat_map(|read| masker.push(read)).collect();
                masked.extend(masker.finish());
                assert_eq!(String::from_utf8(masked).unwrap(), expected, "in reads of {size}");
            }
        }
    }

    #[test]
    fn only_what_could_begin_a_value_is_held_back() {
        let mut masker = masker(&["hunter2", KEY]);
        assert_eq!(masker.push(b"50% done\r"), b"50% done\r");
        assert_eq!(masker.push(b"the hunt"), b"the ");
        assert_eq!(masker.push(b" is on"), b"hunt is on");
        assert_eq!(masker.push(&[b'h'; 1000]).len(), 1000 - KEY.trim().len());
    }
}
