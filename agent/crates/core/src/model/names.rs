//! The pieces of text in a document, each checked for the place where it will be used.

use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

/// Linux refuses a longer environment string, and the name needs room too.
const MAX_ENV_VALUE: usize = 127 * 1024;

macro_rules! word {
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

word!(
    /// The name of a Rollout or a package. It is safe as one part of a path.
    Name,
    name,
    "maxLength": 253,
    "pattern": r"^[A-Za-z0-9_](\.?[A-Za-z0-9_-])*\.?$"
);
word!(
    /// Any text on one line, compared only for equality.
    Version,
    version,
    "minLength": 1,
    "maxLength": 253
);
word!(
    /// The name of a file in a package's config folder.
    FileName,
    file_name
);
word!(
    /// A systemd unit. It cannot be taken for an option or a pattern.
    ServiceName,
    service_name,
    "pattern": r"^[A-Za-z0-9_.:@\\][A-Za-z0-9_.:@\\-]*$"
);
word!(
    /// The name of an environment variable.
    EnvName,
    env_name
);
word!(
    /// The value of an environment variable. It may be a secret.
    EnvValue,
    env_value
);
word!(
    /// Shell text.
    Script,
    script,
    "minLength": 1
);

fn spelled_from(text: &str, punctuation: &str) -> bool {
    (1..=253).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

fn require(text: String, holds: bool, what: &str, rule: &str) -> Result<String, String> {
    if holds { Ok(text) } else { Err(format!("`{text}` is not a valid {what}: {rule}")) }
}

fn name(text: String) -> Result<String, String> {
    let holds = spelled_from(&text, "-_.") && !text.starts_with(['-', '.']) && !text.contains("..");
    let rule = "use up to 253 letters, digits, `-`, `_` and `.`, with no `..`, \
                and no `-` or `.` in front";
    require(text, holds, "name", rule)
}

fn version(text: String) -> Result<String, String> {
    let holds = (1..=253).contains(&text.len()) && !text.contains(char::is_control);
    require(text, holds, "version", "use 1 to 253 bytes on one line")
}

fn file_name(text: String) -> Result<String, String> {
    let holds = (1..=253).contains(&text.len())
        && !text.contains(|c: char| c == '/' || c.is_control())
        && !text.contains("..")
        && text != ".";
    require(text, holds, "file name", "use up to 253 bytes, with no `/` or `..`")
}

fn service_name(text: String) -> Result<String, String> {
    let holds = spelled_from(&text, "-_.:@\\") && !text.starts_with('-');
    require(text, holds, "service", "name one systemd unit, such as containerd")
}

fn env_name(text: String) -> Result<String, String> {
    let holds = spelled_from(&text, "_")
        && !text.starts_with(|c: char| c.is_ascii_digit())
        && !text.starts_with("NODEKEEPER_");
    let rule = "use letters, digits and `_`, with no digit or `NODEKEEPER_` in front";
    require(text, holds, "variable name", rule)
}

fn env_value(text: String) -> Result<String, String> {
    if text.contains('\0') || text.len() > MAX_ENV_VALUE {
        return Err("a variable holds at most 127 KiB, and no NUL; use `config`".to_owned());
    }
    Ok(text)
}

#[expect(clippy::needless_pass_by_value, reason = "the shape that `word!` calls")]
fn script(text: String) -> Result<String, String> {
    if text.trim().is_empty() || text.contains('\0') {
        return Err("a script cannot be empty or hold a NUL".to_owned());
    }
    // YAML drops a file's own carriage returns, but JSON carries them inside strings.
    Ok(text.replace("\r\n", "\n"))
}
