//! Reads YAML and JSON files as people save them, and says where one is wrong.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::de::{Deserialize, DeserializeOwned, Deserializer};
use serde_saphyr::granit_parser::{Event, Marker, Parser, ScalarStyle};
use serde_saphyr::{Error, Location, NonFiniteFloatPolicy};

use crate::text;

/// Kubernetes stores no object much larger, and one document has to serve there too.
pub const MAX_BYTES: u64 = 1 << 20;
/// The text of a file with its aliases written out.
const MAX_EXPANDED_BYTES: usize = 4 << 20;

/// A file that cannot be used: which one, where in it, and why.
#[derive(Debug, thiserror::Error)]
pub struct BadFile {
    path: PathBuf,
    place: Option<(u64, u64)>,
    cause: String,
}

impl BadFile {
    pub fn new(path: &Path, cause: impl fmt::Display) -> Self {
        Self { path: path.to_owned(), place: None, cause: cause.to_string() }
    }

    pub fn at(self, location: Option<Location>) -> Self {
        Self { place: location.map(|at| (at.line(), at.column())), ..self }
    }
}

impl fmt::Display for BadFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        if let Some((line, column)) = self.place {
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
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self, BadFile> {
        let text = match bytes {
            [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
            [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
            [0xef, 0xbb, 0xbf, rest @ ..] | rest => utf8(rest),
        };
        let text = text.map_err(|cause| BadFile::new(path, cause))?;
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        // Files joined with `cat` keep a byte order mark at each seam.
        Ok(Self { path: path.to_owned(), text: text.replace("\n\u{feff}", "\n") })
    }

    /// For a file whose real path would tell its author nothing.
    pub fn named(self, name: &str) -> Self {
        Self { path: name.into(), ..self }
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// For a format that is only ever JSON.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, BadFile> {
        serde_json::from_str(&self.text).map_err(|error| self.error(error))
    }

    /// Parses every document that is not empty.
    pub fn documents<T: DeserializeOwned>(&self) -> Result<Vec<T>, BadFile> {
        self.refuse_swallowed_text()?;
        let options = serde_saphyr::options! {
            // A snippet of the file could put a secret into a log.
            with_snippet: false,
            null_as_string: true,
            // A commit such as 12e4567 overflows a float, even under a key that nobody reads.
            non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
            // Many packages may share one anchor. What makes a bomb is its size.
            budget: serde_saphyr::budget! {
                enforce_alias_anchor_ratio: false,
                max_total_scalar_bytes: MAX_EXPANDED_BYTES,
            },
        };
        serde_saphyr::from_multiple_with_options(&self.text, options).map_err(|error| {
            self.error(cause(&error) + self.hint(error.location())).at(error.location())
        })
    }

    /// Text that is copied from a web page or a chat has characters that look right and are not.
    fn hint(&self, location: Option<Location>) -> &'static str {
        let index = location.and_then(|at| usize::try_from(at.line()).ok()?.checked_sub(1));
        match index.and_then(|at| self.text.lines().nth(at)) {
            Some(line) if line.contains('\u{a0}') => " (this line has a no-break space)",
            Some(line) if line.starts_with("```") => " (remove the Markdown fence)",
            _ => "",
        }
    }

    /// A copy in which each document that holds one of these places is blank.
    pub fn without_documents_at(&self, places: &[Location]) -> Self {
        let (mut text, mut start) = (self.text.clone(), Marker::default());
        let mut unwanted = Vec::new();
        for (event, span) in Parser::new_from_str(&self.text).map_while(Result::ok) {
            match event {
                Event::DocumentStart(has_dashes, ..) => {
                    start = if has_dashes { span.end } else { span.start };
                }
                Event::DocumentEnd => {
                    let extent = place_of(start)..place_of(span.start);
                    if places.iter().any(|at| extent.contains(&(at.line(), at.column()))) {
                        unwanted.extend(start.byte_offset().zip(span.start.byte_offset()));
                    }
                }
                _ => {}
            }
        }
        for (from, to) in unwanted.into_iter().rev() {
            let lines = self.text[from..to].matches('\n').count();
            text.replace_range(from..to, &"\n".repeat(lines));
        }
        Self { path: self.path.clone(), text }
    }

    /// YAML takes a leading `!` or `&` as markup, which would turn `! grep x` into `grep x`.
    fn refuse_swallowed_text(&self) -> Result<(), BadFile> {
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
            return Err(BadFile { place: Some(place_of(span.start)), ..self.error(cause) });
        }
        Ok(())
    }

    pub fn error(&self, cause: impl fmt::Display) -> BadFile {
        BadFile::new(&self.path, cause)
    }
}

/// Line and column, both from 1.
fn place_of(marker: Marker) -> (u64, u64) {
    (marker.line() as u64, marker.col() as u64 + 1)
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

fn utf8(bytes: &[u8]) -> Result<String, String> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        let before = bytes.get(..error.valid_up_to()).unwrap_or_default();
        let line = before.split(|&byte| byte == b'\n').count();
        format!("line {line}: this is not UTF-8; save the file as UTF-8")
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, String> {
    let (pairs, odd) = bytes.as_chunks();
    let text: Result<_, _> = char::decode_utf16(pairs.iter().copied().map(unit)).collect();
    text.ok().filter(|_| odd.is_empty()).ok_or_else(|| "the file is damaged UTF-16".to_owned())
}

fn cause(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => cause(error),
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
            // The place is printed once, in front.
            message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
        }
    }
}
