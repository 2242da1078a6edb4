//! Who runs a command and why, for the history.

use nix::unistd::{User, getuid};
use nodekeeper_core::model::author::{Author, OPERATOR_VARIABLE};
use nodekeeper_core::model::command::LONGEST_REASON;

#[derive(clap::Args)]
pub struct Reason {
    /// Why you do this. Kept in the history, with your name
    #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
    reason: Option<String>,
}

impl Reason {
    #[cfg(feature = "remote")]
    pub fn text(&self) -> Option<String> {
        self.reason.clone()
    }

    /// The author of a command on this node.
    pub fn author(&self) -> Author {
        Author { by: user(), note: self.reason.clone() }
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
    let mut named = [OPERATOR_VARIABLE, "SUDO_USER"].into_iter().flat_map(std::env::var);
    if let Some(name) = named.find(|name| !name.is_empty()) {
        return name;
    }
    match User::from_uid(getuid()) {
        Ok(Some(user)) => user.name,
        _ => format!("user {}", getuid()),
    }
}
