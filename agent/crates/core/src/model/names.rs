//! The validated strings of a document. Each type is safe in the place where it will be used.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// Linux refuses a longer environment string, and the name needs room too.
pub const MAX_ENV_VALUE: usize = 127 * 1024;

/// Defines a string type that only `$check` can make. The keywords go into the schema of the CRDs.
macro_rules! validated_string {
    ($(#[$doc:meta])* $name:ident, $check:expr $(, $keyword:literal: $value:expr)*) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(schemars::JsonSchema)]
        #[serde(try_from = "String")]
        #[schemars(description = "", extend($($keyword = $value),*))]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                $check(text).map(Self)
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

validated_string!(
    /// The name of a Rollout or a package. It is safe as one part of a path.
    Name,
    name,
    "maxLength": 253,
    "pattern": r"^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$"
);
validated_string!(
    /// Any text on one line, compared only for equality.
    Version,
    version,
    "minLength": 1,
    "maxLength": 253
);
validated_string!(
    /// The name of a file in a package's config folder.
    FileName,
    file_name
);
validated_string!(
    /// A systemd unit, or a pattern such as `nvidia-*`. It cannot be taken for an option, and cannot
    /// match every unit.
    ServiceName,
    service_name,
    "pattern": r"^[A-Za-z0-9_.:@\\][A-Za-z0-9_.:@\\*?\[\]-]*$"
);
validated_string!(
    /// The name of an environment variable.
    EnvName,
    env_name
);
validated_string!(
    /// The value of an environment variable. It may be a secret.
    EnvValue,
    env_value
);
validated_string!(
    /// Shell text.
    Script,
    script,
    "minLength": 1
);

/// Whether `text` is 1 to 253 ASCII letters, digits and characters of `punctuation`.
fn consists_of(text: &str, punctuation: &str) -> bool {
    (1..=253).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn require(text: String, is_valid: bool, what: &str, rule: &str) -> Result<String, String> {
    if is_valid { Ok(text) } else { Err(format!("`{text}` is not a valid {what}: {rule}")) }
}

fn name(text: String) -> Result<String, String> {
    let is_valid =
        consists_of(&text, "-_.") && !text.starts_with(['-', '.']) && !text.contains("..");
    let rule = "use up to 253 letters, digits, `-`, `_` and `.`, with no `..`, \
                and no `-` or `.` in front";
    require(text, is_valid, "name", rule)
}

fn version(text: String) -> Result<String, String> {
    let is_valid = (1..=253).contains(&text.len()) && !text.contains(char::is_control);
    require(text, is_valid, "version", "use 1 to 253 bytes on one line")
}

fn file_name(text: String) -> Result<String, String> {
    let is_valid = (1..=253).contains(&text.len())
        && !text.contains(|c: char| c == '/' || c.is_control())
        && !text.contains("..")
        && text != ".";
    require(text, is_valid, "file name", "use up to 253 bytes, with no `/` or `..`")
}

fn service_name(text: String) -> Result<String, String> {
    let is_valid =
        consists_of(&text, "-_.:@\\*?[]") && !text.starts_with(['-', '*', '?', '[', ']']);
    let rule =
        "name one systemd unit, such as containerd, or the start of several, such as nvidia-*";
    require(text, is_valid, "service", rule)
}

fn env_name(text: String) -> Result<String, String> {
    let is_valid = consists_of(&text, "_")
        && !text.starts_with(|c: char| c.is_ascii_digit())
        && !text.starts_with("NODEKEEPER_");
    let rule = "use letters, digits and `_`, with no digit or `NODEKEEPER_` in front";
    require(text, is_valid, "variable name", rule)
}

fn env_value(text: String) -> Result<String, String> {
    if text.contains('\0') || text.len() > MAX_ENV_VALUE {
        return Err("a variable holds at most 127 KiB, and no NUL; use `config`".to_owned());
    }
    Ok(text)
}

#[expect(clippy::needless_pass_by_value, reason = "`validated_string!` needs this signature")]
fn script(text: String) -> Result<String, String> {
    if text.trim().is_empty() || text.contains('\0') {
        return Err("a script cannot be empty or hold a NUL".to_owned());
    }
    // YAML drops a file's own carriage returns, but JSON carries them inside strings.
    Ok(text.replace("\r\n", "\n"))
}
