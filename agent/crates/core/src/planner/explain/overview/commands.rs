//! Command lines for an operator to copy into a shell.

use crate::text::{join, printable};

/// Writes commands for one cluster.
#[derive(Debug, Clone, Default)]
pub struct Commands {
    /// The `--kubeconfig` and `--context` that lead to it. Without them, a command that was copied
    /// could change a node of the same name in another cluster.
    pub cluster_flags: Vec<String>,
}

impl Commands {
    pub fn fleet(&self, arguments: &[&str]) -> String {
        self.for_cluster("agent fleet", arguments)
    }

    pub fn cluster_doctor(&self) -> String {
        self.for_cluster("agent doctor", &["--cluster"])
    }

    pub fn kubectl(&self, arguments: &[&str]) -> String {
        self.for_cluster("kubectl", arguments)
    }

    /// `agent status` on a host that cannot be asked through the cluster.
    pub fn status_over_ssh(host: &str) -> String {
        format!("ssh {} agent status", quoted(host))
    }

    fn for_cluster(&self, program: &str, arguments: &[&str]) -> String {
        let flags = self.cluster_flags.iter().map(String::as_str);
        format!("{program} {}", join(arguments.iter().copied().chain(flags).map(quoted), " "))
    }
}

/// One word for a POSIX shell. No quoting makes a control character safe to paste, so each is escaped.
fn quoted(word: &str) -> String {
    // Only a NUL cannot be quoted, and that is a control character.
    shlex::try_quote(&printable(word)).map(String::from).unwrap_or_default()
}
