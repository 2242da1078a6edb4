//! Reads YAML and JSON files however an editor saved them, and says where one is wrong.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer};
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle};
use serde_saphyr::{Error, Location, NonFiniteFloatPolicy, Spanned};

use crate::text;

/// The limit on the size of a file. Kubernetes stores no object much larger, and the same Rollout must
/// work there too.
pub const MAX_BYTES: u64 = 1 << 20;
/// The limits on a file with its aliases written out, for each MiB of its own size.
const MAX_EXPANDED_BYTES: usize = 4 << 20;
const MAX_NODES: usize = 250_000;
const MAX_EVENTS: usize = 1_000_000;

/// A position in a file. Both numbers count from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    line: u64,
    column: u64,
}

impl From<Location> for Position {
    fn from(location: Location) -> Self {
        Self { line: location.line(), column: location.column() }
    }
}

impl From<Marker> for Position {
    fn from(marker: Marker) -> Self {
        Self { line: marker.line() as u64, column: marker.col() as u64 + 1 }
    }
}

/// A file that cannot be used: which one, where in it, and why.
#[derive(Debug, thiserror::Error)]
pub struct BadFile {
    path: PathBuf,
    position: Option<Position>,
    cause: String,
}

impl BadFile {
    pub fn new(path: &Path, cause: impl fmt::Display) -> Self {
        Self { path: path.to_owned(), position: None, cause: cause.to_string() }
    }

    pub fn at(self, location: Option<Location>) -> Self {
        Self { position: location.map(Position::from), ..self }
    }
}

impl fmt::Display for BadFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        if let Some(Position { line, column }) = self.position {
            write!(f, ": line {line}, column {column}")?;
        }
        write!(f, ": {}", self.cause)
    }
}

/// The text of a file, with its name for errors.
pub struct Source {
    path: PathBuf,
    text: String,
}

impl Source {
    /// Decodes UTF-8, or UTF-16 that has a byte order mark, and turns every line end into `\n`.
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self, BadFile> {
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        // Files joined with `cat` keep a byte order mark at each seam.
        let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n");
        if is_malformed {
            let is_intact = |line: &&str| !line.contains(char::REPLACEMENT_CHARACTER);
            let line = text.lines().take_while(is_intact).count() + 1;
            let encoding = encoding.name();
            let cause = format!("line {line}: this is not {encoding}; save the file as UTF-8");
            return Err(BadFile::new(path, cause));
        }
        Ok(Self { path: path.to_owned(), text })
    }

    /// Makes errors call the file `name`, where its real path would tell its author nothing.
    pub fn named(self, name: &str) -> Self {
        Self { path: name.into(), ..self }
    }

    pub fn into_text(self) -> String {
        self.text
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Parses a file whose format is always JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, BadFile> {
        serde_json::from_str(&self.text).map_err(|error| self.error(error))
    }

    /// Parses every document that is not empty.
    pub fn documents<T: DeserializeOwned>(&self) -> Result<Vec<T>, BadFile> {
        self.refuse_accidental_markup()?;
        let mebibytes = self.text.len().div_ceil(1 << 20).max(1);
        let options = serde_saphyr::options! {
            // A snippet of the file could put a secret into a log.
            with_snippet: false,
            null_as_string: true,
            // A commit such as 12e4567 overflows a float, even under a key that nobody reads.
            non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
            // Many packages may share one anchor, so only the expanded size limits aliases.
            budget: serde_saphyr::budget! {
                enforce_alias_anchor_ratio: false,
                max_total_scalar_bytes: MAX_EXPANDED_BYTES.saturating_mul(mebibytes),
                max_nodes: MAX_NODES.saturating_mul(mebibytes),
                max_events: MAX_EVENTS.saturating_mul(mebibytes),
            },
        };
        serde_saphyr::from_multiple_with_options(&self.text, options).map_err(|error| {
            self.error(describe(&error) + self.hint(error.location())).at(error.location())
        })
    }

    /// Two copies of a file of Kubernetes objects: one without the Lists that `kubectl get` prints,
    /// and one with nothing else.
    pub fn split_lists(&self) -> Result<(Self, Self), BadFile> {
        #[derive(Deserialize)]
        struct Outline {
            kind: Option<Spanned<String>>,
        }
        let (mut lists, mut others) = (Vec::new(), Vec::new());
        for kind in self.documents::<Outline>()?.into_iter().filter_map(|outline| outline.kind) {
            let is_list = ["List", "RolloutList", "BudgetList"].contains(&kind.value.as_str());
            if is_list { &mut lists } else { &mut others }.push(kind.referenced);
        }
        Ok((self.without_documents_at(&lists), self.without_documents_at(&others)))
    }

    /// Parses the items of a file in which every document is a List.
    pub fn list_items<T: DeserializeOwned>(&self) -> Result<Vec<T>, BadFile> {
        #[derive(Deserialize)]
        struct List<T> {
            items: Vec<T>,
        }
        Ok(self.documents::<List<T>>()?.into_iter().flat_map(|list| list.items).collect())
    }

    /// An addition to an error, for text that was copied from a web page or a chat and only looks right.
    fn hint(&self, location: Option<Location>) -> &'static str {
        let line = location.and_then(|location| {
            let number = usize::try_from(location.line()).ok()?;
            self.text.lines().nth(number.checked_sub(1)?)
        });
        match line {
            Some(line) if line.contains('\u{a0}') => " (this line has a no-break space)",
            Some(line) if line.starts_with("```") => " (remove the Markdown fence)",
            _ => "",
        }
    }

    /// A copy in which each document that contains one of `locations` is blanked out. The other
    /// documents keep their line numbers.
    pub fn without_documents_at(&self, locations: &[Location]) -> Self {
        let mut start = Marker::default();
        let mut unwanted = Vec::new();
        for (event, span) in Parser::new_from_str(&self.text).map_while(Result::ok) {
            match event {
                Event::DocumentStart(has_dashes, ..) => {
                    start = if has_dashes { span.end } else { span.start };
                }
                Event::DocumentEnd => {
                    let extent = Position::from(start)..Position::from(span.start);
                    if locations.iter().any(|&location| extent.contains(&location.into()))
                        && let (Some(from), Some(to)) =
                            (start.byte_offset(), span.start.byte_offset())
                    {
                        unwanted.push(from..to);
                    }
                }
                _ => {}
            }
        }
        let mut text = self.text.clone();
        for bytes in unwanted.into_iter().rev() {
            let lines = self.text[bytes.clone()].matches('\n').count();
            text.replace_range(bytes, &"\n".repeat(lines));
        }
        Self { path: self.path.clone(), text }
    }

    /// YAML takes a leading `!` or `&` as markup, which would turn `! grep x` into `grep x`.
    fn refuse_accidental_markup(&self) -> Result<(), BadFile> {
        for (event, span) in Parser::new_from_str(&self.text).map_while(Result::ok) {
            let mark = match event {
                Event::Scalar(_, _, _, Some(tag)) if !tag.is_yaml_core_schema() => '!',
                Event::Scalar(text, ScalarStyle::Plain, 1.., _) if ["", "~"].contains(&&*text) => {
                    '&'
                }
                _ => continue,
            };
            let cause = format!(
                "YAML would drop the `{mark}` that this value starts with; quote the value"
            );
            return Err(BadFile { position: Some(span.start.into()), ..self.error(cause) });
        }
        Ok(())
    }

    pub fn error(&self, cause: impl fmt::Display) -> BadFile {
        BadFile::new(&self.path, cause)
    }
}

/// A section whose every line is commented out reads as null, and means the defaults.
pub fn or_default<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// Like [`or_default`], for a key whose presence alone means something.
pub fn present<'de, D, T>(from: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    or_default(from).map(Some)
}

/// A map without the keys whose value is null or left out. Kubernetes drops those before it stores an
/// object, and a file must mean the same with or without a cluster.
pub fn without_nulls<'de, D, K, V>(from: D) -> Result<BTreeMap<K, V>, D::Error>
where
    D: Deserializer<'de>,
    K: Deserialize<'de> + Ord,
    V: Deserialize<'de>,
{
    let entries: BTreeMap<K, Option<V>> = or_default(from)?;
    Ok(entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
}

/// Says what is wrong in an operator's words, in place of the parser's.
fn describe(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => describe(error),
        Error::SerdeUnknownField { field, expected, .. } => {
            format!("unknown key `{field}`{}", text::suggestion(field, expected))
        }
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            format!("unknown value `{variant}`{}", text::suggestion(variant, expected))
        }
        Error::Unexpected { expected: "mapping start", .. } => {
            "expected keys with values here, as in `{key: value}`".to_owned()
        }
        Error::Unexpected { expected: "sequence start", .. } => {
            "expected a list here, as in `[a, b]`".to_owned()
        }
        Error::InvalidScalar { ty, .. } if ty.starts_with(['u', 'i']) => {
            "expected a whole number such as 8, with no unit, fraction or leading zero, and within range".to_owned()
        }
        Error::Budget { .. } => {
            "the file is too complex: too deep, or too large with its aliases written out".to_owned()
        }
        Error::SerdeMissingField { field, .. } => format!("the key `{field}` is missing"),
        _ => {
            let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            // `BadFile` prints the position in front, so drop it from the end.
            message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8]) -> Result<String, String> {
        let source = Source::decode("f".as_ref(), bytes);
        source.map(|source| source.text).map_err(|error| error.to_string())
    }

    fn utf16(text: &str, unit_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
        format!("\u{feff}{text}").encode_utf16().flat_map(unit_bytes).collect()
    }

    #[test]
    fn a_byte_order_mark_chooses_the_encoding() {
        let text = "a: é\r\nb: \u{fffd}\r";
        let marked = format!("\u{feff}{text}").into();
        for bytes in
            [text.into(), marked, utf16(text, u16::to_le_bytes), utf16(text, u16::to_be_bytes)]
        {
            assert_eq!(decode(&bytes).unwrap(), "a: é\nb: \u{fffd}\n");
        }
    }

    #[test]
    fn bad_bytes_are_reported_with_their_line() {
        let error = decode(b"a\r\nb\rcaf\xe9\nd").unwrap_err();
        assert_eq!(error, "f: line 3: this is not UTF-8; save the file as UTF-8");
        let truncated = [utf16("a\nb", u16::to_le_bytes), vec![0]].concat();
        assert!(decode(&truncated).unwrap_err().starts_with("f: line 2: this is not UTF-16LE"));
    }
}
