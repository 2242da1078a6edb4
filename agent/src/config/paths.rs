//! Where the state folder and the socket are when the config does not say.

use std::env;
use std::path::PathBuf;

use nix::unistd::geteuid;

const SOCKET: &str = "agent.sock";

#[derive(Debug, Clone, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Paths {
    pub state_dir: PathBuf,
    pub socket: PathBuf,
}

impl Paths {
    /// Fills in the system's paths for root, and the XDG ones for other users. `None` if a user has
    /// no home folder to default to.
    pub(super) fn with_defaults(
        state_dir: Option<PathBuf>,
        socket: Option<PathBuf>,
    ) -> Option<Self> {
        if geteuid().is_root() {
            return Some(Self::system(state_dir, socket));
        }
        let state_dir = state_dir
            .or_else(|| xdg_folder("XDG_STATE_HOME"))
            .or_else(|| Some(env::home_dir()?.join(".local/state/nodekeeper")))?;
        let runtime_dir = xdg_folder("XDG_RUNTIME_DIR").unwrap_or_else(|| state_dir.clone());
        Some(Self { socket: socket.unwrap_or_else(|| runtime_dir.join(SOCKET)), state_dir })
    }

    /// The paths that root would get from the same config, or `None` if we are root.
    pub(super) fn system_for_user(
        state_dir: Option<PathBuf>,
        socket: Option<PathBuf>,
    ) -> Option<Self> {
        (!geteuid().is_root()).then(|| Self::system(state_dir, socket))
    }

    fn system(state_dir: Option<PathBuf>, socket: Option<PathBuf>) -> Self {
        Self {
            state_dir: state_dir.unwrap_or_else(|| "/var/lib/nodekeeper".into()),
            socket: socket.unwrap_or_else(|| "/run/nodekeeper/agent.sock".into()),
        }
    }

    /// The socket of a command that does the daemon's work itself. It is in the state folder,
    /// because such a command touches nothing outside that.
    pub fn foreground_socket(&self) -> PathBuf {
        self.state_dir.join("foreground.sock")
    }
}

fn xdg_folder(variable: &str) -> Option<PathBuf> {
    let base = PathBuf::from(env::var_os(variable)?);
    base.is_absolute().then(|| base.join("nodekeeper"))
}
