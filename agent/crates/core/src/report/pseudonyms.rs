//! Replaces whatever identifies a machine with a name such as `serial-2`. One value gets the same
//! name wherever it occurs and however it is spelt, so that parts and boots can be told apart.
//!
//! Names are numbered in the order of first use. A hash would let anyone test a guess.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::IpAddr;

use regex::{Captures, Regex};
use serde_json::Value;
use strum::Display;

use crate::model::check::Check;
use crate::text;

/// A shorter id is a placeholder, such as `N/A`, and would be found in every other word.
const MIN_ID_CHARS: usize = 4;
/// An id this long is also replaced inside a word, as a MAC address is in `enx0c42a1b2c3d4`.
const MIN_DISTINCT_CHARS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display)]
#[strum(serialize_all = "lowercase")]
enum Kind {
    Host,
    Serial,
    /// A UUID, a GUID, a MAC address, or an NVMe qualified name.
    Id,
    Boot,
    Address,
    User,
}

/// The keys of the report's JSON whose values identify the machine.
const ID_KEYS: [(&str, Kind); 5] = [
    ("serial", Kind::Serial),
    ("uuid", Kind::Id),
    ("uniqueId", Kind::Id),
    ("id", Kind::Id),
    ("bootId", Kind::Boot),
];
/// The keys whose values are versions, which may look like IPv4 addresses.
const VERSION_KEYS: [&str; 4] = ["firmware", "vbios", "inforom", "driverVersion"];

/// What gives away a value that no probe has read. The one group in each is what is replaced.
const SHAPES: [(Kind, &str); 11] = [
    (Kind::Serial, r"\bserial(?: number)?(?: is|:|=) *([\w-]+)"),
    (Kind::Id, r"\b(nqn\.\d{4}-[\w.:-]+)"),
    (Kind::Id, r"((?:GPU-|MIG-)?[[:xdigit:]]{8}(?:-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12})"),
    (Kind::Id, r"(?:guid|\bpdi)[:= ]+(?:0x)?([[:xdigit:]]{12,})\b"),
    (Kind::Id, r"\b(?:enx|wlx)([[:xdigit:]]{12})\b"),
    // The MAC address of an InfiniBand interface has twenty bytes.
    (Kind::Id, r"\b([[:xdigit:]]{2}(?::[[:xdigit:]]{2}){5,})\b"),
    // A GUID, a GID, or an IPv6 address in full.
    (Kind::Id, r"\b([[:xdigit:]]{4}(?::[[:xdigit:]]{4}){3,})\b"),
    (
        Kind::Address,
        r"(\b(?:[[:xdigit:]]{1,4}:){7}[[:xdigit:]]{1,4}\b|(?:\b[[:xdigit:]]{1,4}(?::[[:xdigit:]]{1,4})*)?::(?:[[:xdigit:]]{1,4}:)*(?:\d+(?:\.\d+){3}|[[:xdigit:]]{1,4})\b)",
    ),
    (Kind::Address, r"\b(\d+(?:\.\d+){3,})\b"),
    (Kind::User, r"\b([\w.+-]+@[a-z][\w-]*(?:\.[\w-]+)*)"),
    (Kind::User, r"/home/([\w.-]+)"),
];

pub struct Pseudonyms {
    /// For the keys of objects. It knows no hosts, since a host may be called `gpu`.
    in_keys: Finder,
    in_text: Finder,
    names: Names,
}

impl Pseudonyms {
    /// Learns the ids in `documents`, so that they are also found in the midst of text.
    pub fn new<'a>(
        hosts: impl Iterator<Item = &'a str>,
        documents: impl Iterator<Item = &'a Value>,
    ) -> Result<Self, regex::Error> {
        let mut known = Known::default();
        documents.for_each(|document| known.learn(document));
        let mut patterns = known.patterns();
        patterns.extend(SHAPES.map(|(kind, pattern)| (kind, pattern.to_owned())));
        let in_keys = Finder::new(&patterns)?;
        patterns.extend(host_patterns(hosts).map(|pattern| (Kind::Host, pattern)));
        let names = Names { versions: known.versions, given: BTreeMap::new() };
        Ok(Self { in_keys, in_text: Finder::new(&patterns)?, names })
    }

    pub fn apply(&mut self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.in_text.replace(text, &mut self.names),
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply(item)),
            Value::Object(fields) => {
                for (key, mut field) in mem::take(fields) {
                    self.apply(&mut field);
                    fields.insert(self.in_keys.replace(&key, &mut self.names), field);
                }
            }
            Value::Null | Value::Bool(_) | Value::Number(_) => {}
        }
    }
}

/// The values that the report itself says are ids, or versions.
#[derive(Default)]
struct Known {
    ids: BTreeMap<Kind, BTreeSet<String>>,
    versions: BTreeSet<String>,
}

impl Known {
    fn learn(&mut self, value: &Value) {
        for item in value.as_array().into_iter().flatten() {
            self.learn(item);
        }
        for (key, field) in value.as_object().into_iter().flatten() {
            let Some(text) = field.as_str() else {
                self.learn(field);
                continue;
            };
            if VERSION_KEYS.contains(&key.as_str()) {
                self.versions.insert(text.to_owned());
            } else if let Some(&(_, kind)) = ID_KEYS.iter().find(|(name, _)| name == key)
                && !is_placeholder(kind, text)
            {
                // A learned link has its port after its card's id, and only the latter is replaced.
                let id = match (kind, text.split_once('/')) {
                    (Kind::Id, Some((card, _port))) => card,
                    _ => text,
                };
                self.ids.entry(kind).or_default().insert(id.to_owned());
            }
        }
    }

    fn patterns(&self) -> Vec<(Kind, String)> {
        let pattern = |(&kind, ids): (_, &BTreeSet<String>)| {
            (kind, any_of(ids.iter().map(|id| id_pattern(id))))
        };
        self.ids.iter().map(pattern).collect()
    }
}

fn is_placeholder(kind: Kind, id: &str) -> bool {
    // A maker that sets no serial number leaves words, such as `None` or `Default string`.
    let is_words = !id.contains(|c: char| c.is_ascii_digit()) && id.contains(char::is_lowercase);
    let id = without_spelling(id);
    (kind == Kind::Serial && is_words) || id.len() < MIN_ID_CHARS || id.chars().all(|c| c == '0')
}

/// Matches `id` with any separators, or with none.
fn id_pattern(id: &str) -> String {
    let pieces = id.split(is_separator).filter(|piece| !piece.is_empty());
    let pattern = text::join(pieces.map(regex::escape), "[[:punct:] ]*");
    if without_spelling(id).len() < MIN_DISTINCT_CHARS {
        format!(r"\b{pattern}\b")
    } else {
        pattern
    }
}

/// Matches each host's name as a whole word, with whatever domain follows it.
fn host_patterns<'a>(hosts: impl Iterator<Item = &'a str>) -> impl Iterator<Item = String> {
    let mut names = Vec::new();
    for host in hosts.filter(|host| host.parse::<IpAddr>().is_err()) {
        let (short, domain) = host.split_once('.').unwrap_or((host, ""));
        // A domain of one label, such as `local`, names no site.
        let domain = domain.contains('.').then_some(domain);
        names.extend(domain.into_iter().chain([short]).filter(|name| !name.is_empty()));
    }
    let pattern = |name| format!(r"{}(?:\.[a-z][\w-]*)*", regex::escape(name));
    let any = |names: Vec<_>| (!names.is_empty()).then(|| any_of(names.into_iter().map(pattern)));
    // A name of letters alone may be an ordinary word, as `gpu` is in `GPU` and `reset_gpu`.
    let (words, others) = names.into_iter().partition(|name| name.chars().all(char::is_alphabetic));
    let others = any(others).map(|any| format!(r"(?:\b|_){any}(?:\b|_)"));
    others.into_iter().chain(any(words).map(|any| format!(r"\b(?-i:{any})\b")))
}

/// One group, with the longest pattern first, since a shorter one may match only the start of it.
fn any_of(patterns: impl Iterator<Item = String>) -> String {
    let mut patterns: Vec<_> = patterns.collect();
    patterns.sort_by_key(|pattern| Reverse(pattern.len()));
    format!("({})", patterns.join("|"))
}

fn is_separator(c: char) -> bool {
    c.is_ascii_punctuation() || c == ' '
}

fn without_spelling(id: &str) -> String {
    id.replace(is_separator, "").to_ascii_lowercase()
}

/// Looks for all patterns in one pass, so that no pseudonym is taken for something to replace.
struct Finder {
    regex: Regex,
    /// The kind of each group.
    kinds: Vec<Kind>,
}

impl Finder {
    fn new(patterns: &[(Kind, String)]) -> Result<Self, regex::Error> {
        let any = text::join(patterns.iter().map(|(_, pattern)| pattern), "|");
        let kinds = patterns.iter().map(|&(kind, _)| kind).collect();
        Ok(Self { regex: Regex::new(&format!("(?i-u){any}"))?, kinds })
    }

    fn replace(&self, text: &str, names: &mut Names) -> String {
        let mut replaced = String::with_capacity(text.len());
        let mut copied = 0;
        let group_of = |captures: Captures<'_>| {
            let mut groups = captures.iter().skip(1).zip(&self.kinds);
            groups.find_map(|(group, &kind)| Some((group?.range(), kind)))
        };
        for (range, kind) in self.regex.captures_iter(text).filter_map(group_of) {
            if let Some(name) = text.get(range.clone()).and_then(|found| names.of(kind, found)) {
                replaced.extend(text.get(copied..range.start));
                replaced.push_str(&name);
                copied = range.end;
            }
        }
        replaced.extend(text.get(copied..));
        replaced
    }
}

struct Names {
    versions: BTreeSet<String>,
    /// The number of each value of each kind.
    given: BTreeMap<Kind, BTreeMap<String, usize>>,
}

impl Names {
    /// `None` if `found` only looks like an address or a host.
    fn of(&mut self, kind: Kind, found: &str) -> Option<String> {
        let value = match kind {
            Kind::Host if Check::built_in().any(|check| check.to_string() == found) => return None,
            Kind::Address if self.versions.contains(found) => return None,
            Kind::Address => found.parse::<IpAddr>().ok()?.to_string(),
            _ => without_spelling(found),
        };
        let given = self.given.entry(kind).or_default();
        let next = given.len() + 1;
        Some(format!("{kind}-{}", given.entry(value).or_insert(next)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn anonymous(hosts: &[&str], mut document: Value) -> Value {
        let mut pseudonyms =
            Pseudonyms::new(hosts.iter().copied(), [&document].into_iter()).unwrap();
        pseudonyms.apply(&mut document);
        document
    }

    #[track_caller]
    fn assert_becomes(hosts: &[&str], known: &Value, cases: &[(&str, &str)]) {
        for (text, expected) in cases {
            assert_eq!(anonymous(hosts, json!([text, known]))[0], *expected);
        }
    }

    #[test]
    fn a_known_id_has_one_name_however_it_is_spelt() {
        let known = json!([
            {"id": "b83f:d203:00a1:b2c4/1"}, {"serial": "S64F+N"}, {"serial": "S64FNE0R"},
            {"serial": "S64FNE0R1"}, {"serial": "é\u{fffd}12345678"}, {"bootId": "0a1b-2c3d"},
        ]);
        let cases = [
            ("0xB83FD20300A1B2C4 is b83f:d203:00a1:b2c4/1", "0xid-1 is id-1/1"),
            ("SSD_S64FNE0R_1, S64FNE0R1, s64fne0r", "SSD_serial-1_1, serial-2, serial-1"),
            ("S64F+N, and not XS64F+N", "serial-1, and not XS64F+N"),
            ("é\u{fffd}12345678 in 0a1b2c3d", "serial-1 in boot-1"),
        ];
        assert_becomes(&[], &known, &cases);
    }

    #[test]
    fn an_id_that_no_probe_has_read_is_found_by_its_shape() {
        let cases = [
            (
                "at PCI:0000:1b:00: GPU-5e1f0a7c-91d2-4b6e-8f3a-0c7d2e9b4a61",
                "at PCI:0000:1b:00: id-1",
            ),
            ("GPU Board Serial Number: 1650923000777", "GPU Board Serial Number: serial-1"),
            ("GPU serial number is 1650923000777.", "GPU serial number is serial-1."),
            ("enx0c42a1b2c3d4 has 0C:42:A1:B2:C3:D4", "enxid-1 has id-1"),
            ("node_guid 0xb83fd20300a1b2c4, b83f:d203:00a1:b2c4", "node_guid 0xid-1, id-1"),
            (
                "NQN \"nqn.2016-06.io.lab:a\", addr 10.0.1.11:4420",
                "NQN \"id-1\", addr address-1:4420",
            ),
            ("10.0.1.11, 10.0.11.1, 10.0.1.11.", "address-1, address-2, address-1."),
            (
                "[fe80::1a]:22 2001:db8:0:0:0:0:0:7 2001:db8::7",
                "[address-1]:22 address-2 address-2",
            ),
            ("from ::ffff:10.1.2.3", "from address-1"),
            ("Build (ada@lab.example) in /home/ada/x", "Build (user-1) in /home/user-2/x"),
        ];
        assert_becomes(&[], &Value::Null, &cases);
    }

    #[test]
    fn what_a_vendor_needs_is_left_alone() {
        let known = json!([{"firmware": "2.1.0.4"}, {"serial": "N/A"}, {"serial": "0000"}]);
        let kept = [
            "[  812.004211] NVRM: Xid (PCI:0000:1b:00): 79, pid=7, N/A",
            "mlx5_core 0000:5e:00.0: firmware version: 28.39.1002",
            "96.00.74.00.01 G520.0200.00.05 580.65.06 6.8.0-45-generic 2.1.0.4",
            "2026-03-01T10:20:30.123456Z status 0x00000000deadbeef in Engine::Reset",
        ];
        assert_becomes(&["gpu-07"], &known, &kept.map(|text| (text, text)));
    }

    #[test]
    fn a_host_is_replaced_as_a_whole_word_with_its_domain() {
        let cases = [
            ("GPU-07.rack4.lab.example. Not gpu-070.", "host-1. Not gpu-070."),
            ("gpu-07-bmc and n12, of rack4.lab.example", "host-1-bmc and host-2, of host-3"),
            ("/mnt/scratch_n12_old", "/mnt/scratch_host-1_old"),
            ("10.1.2.3 has 10 GPUs", "address-1 has 10 GPUs"),
        ];
        assert_becomes(&["gpu-07.rack4.lab.example", "n12", "10.1.2.3", ""], &Value::Null, &cases);
    }

    #[test]
    fn a_name_or_a_serial_that_is_a_common_word_leaves_the_reports_own_words() {
        let known =
            json!([{"serial": "None"}, {"serial": "Default string"}, {"serial": "BXKQJZL"}]);
        let cases = [
            ("gpu.xid: the GPU needs reset_gpu", "gpu.xid: the GPU needs reset_gpu"),
            ("0x0 (None), none", "0x0 (None), none"),
            ("Report on gpu, or gpu.lab.example: BXKQJZL", "Report on host-1, or host-2: serial-1"),
        ];
        assert_becomes(&["gpu"], &known, &cases);
    }

    #[test]
    fn a_key_loses_its_ids_and_is_not_taken_for_a_host() {
        let document = json!({"gpu": {"enx0c42a1b2c3d4": "gpu"}});
        assert_eq!(anonymous(&["gpu"], document), json!({"gpu": {"enxid-1": "host-1"}}));
    }
}
