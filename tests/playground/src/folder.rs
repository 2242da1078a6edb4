//! The playground's folder: what the user finds in it, and the shell settings that point at it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rig::{built, repository};

const VARIABLE: &str = "PLAYGROUND";

pub struct Folder(PathBuf);

/// One of the files that the playground comes with.
pub fn file(name: &str) -> PathBuf {
    repository().join("tests/playground/files").join(name)
}

impl Folder {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn from_environment() -> Result<Self> {
        let path = std::env::var_os(VARIABLE).context(
            "this shell is not set up for a playground: run the line that the playground printed",
        )?;
        Ok(Self(path.into()))
    }

    /// Where the control plane and the nodes keep their files.
    pub fn scratch(&self) -> PathBuf {
        self.0.join(".run")
    }

    pub fn socket(&self) -> PathBuf {
        self.scratch().join("playground.sock")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.0.join("kubeconfig")
    }

    /// The line that sets a shell up for this playground.
    pub fn shell_line(&self) -> Result<String> {
        Ok(format!("cd {} && . ./env", quoted(&self.0)?))
    }

    pub fn furnish(&self, kubeconfig: &Path) -> Result<()> {
        fs::copy(kubeconfig, self.kubeconfig())?;
        for name in ["driver.yaml", "budget.yaml"] {
            fs::copy(file(name), self.0.join(name))?;
        }
        symlink(repository().join("packaging/chart"), self.0.join("chart"))?;

        let bin = self.scratch().join("bin");
        fs::create_dir(&bin)?;
        symlink(built("agent"), bin.join("agent"))?;
        symlink(std::env::current_exe()?, bin.join("playground"))?;
        for program in ["kubectl", "helm"] {
            let path = rig::installed(program).with_context(|| format!("{program} is missing"))?;
            symlink(path, bin.join(program))?;
        }

        // An agent that belongs to a cluster refuses `agent apply`, whose steps would be real.
        let config = self.scratch().join("config.yaml");
        fs::write(&config, "{stateDir: state, socket: agent.sock, kubernetes: {}}\n")?;

        let caches = ["KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"];
        let settings = [
            (VARIABLE, self.0.clone()),
            ("KUBECONFIG", self.kubeconfig()),
            ("NODEKEEPER_CONFIG", config),
        ];
        let mut lines = vec![format!("export PATH={}:\"$PATH\"\n", quoted(&bin)?)];
        for (name, path) in settings.into_iter().chain(caches.map(|name| (name, self.scratch()))) {
            lines.push(format!("export {name}={}\n", quoted(&path)?));
        }
        Ok(fs::write(self.0.join("env"), lines.concat())?)
    }
}

fn quoted(path: &Path) -> Result<String> {
    Ok(shlex::try_quote(&path.to_string_lossy())?.into_owned())
}
