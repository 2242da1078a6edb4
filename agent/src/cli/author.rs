//! Who runs a command and why, for the history.

use nix::unistd::{User, getuid};
use nodekeeper_core::model::author::Author;

/// In characters. A reason is stored in the journal and in cluster objects, which must stay small.
const LONGEST_REASON: usize = 256;

#[derive(clap::Args)]
pub struct Reason {
    /// Why you do this. Kept in the history, with your name
    #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
    reason: Option<String>,
}

impl Reason {
    pub fn given_by(&self, by: String) -> Author {
        Author { by, note: self.reason.clone() }
    }

    /// The author of a command on this node.
    pub fn author(&self) -> Author {
        self.given_by(user())
    }
}

pub fn parse_reason(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("a reason cannot be empty".into()),
        text if text.chars().count() > LONGEST_REASON => {
            Err(format!("a reason has at most {LONGEST_REASON} characters"))
        }
        text => Ok(text.to_owned()),
    }
}

/// The name of the operator who runs this command. Under `sudo`, that is the user who invoked it.
pub fn user() -> String {
    if let Ok(name) = std::env::var("SUDO_USER")
        && !name.is_empty()
    {
        return name;
    }
    match User::from_uid(getuid()) {
        Ok(Some(user)) => user.name,
        _ => format!("user {}", getuid()),
    }
}
