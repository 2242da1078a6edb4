//! The playground's folder: what the user finds in it, and the shell settings that point at it.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rig::{Machine, built, repository};
use serde_json::{Value, json};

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

    /// A plain `agent` command in the user's shell meets `workstation`, and never their own machine.
    pub fn furnish(&self, kubeconfig: &Path, workstation: &Machine) -> Result<()> {
        // The context's name shows in many prompts, and in the fleet page's commands.
        let mut kubeconfig: Value = serde_json::from_slice(&fs::read(kubeconfig)?)?;
        let context = kubeconfig["contexts"][0]["context"].take();
        kubeconfig["contexts"] = json!([{"name": "playground", "context": context}]);
        kubeconfig["current-context"] = "playground".into();
        fs::write(self.kubeconfig(), kubeconfig.to_string())?;
        // Helm warns of a kubeconfig that others could read.
        fs::set_permissions(self.kubeconfig(), Permissions::from_mode(0o600))?;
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
        workstation.configure(json!({
            "nodeName": "workstation",
            "kubernetes": {},
            "repair": {"resetCommand": ["true"]},
        }));

        let caches = ["KUBECACHEDIR", "HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME"];
        let settings = [
            (VARIABLE, self.0.clone()),
            ("KUBECONFIG", self.kubeconfig()),
            ("NODEKEEPER_CONFIG", workstation.path("config.yaml")),
        ];
        let mut lines = vec![
            "PS1=\"(playground) ${PS1-}\"\n".to_owned(),
            format!("export PATH={}:\"$PATH\"\n", quoted(&bin)?),
        ];
        for (name, path) in settings.into_iter().chain(caches.map(|name| (name, self.scratch()))) {
            lines.push(format!("export {name}={}\n", quoted(&path)?));
        }
        Ok(fs::write(self.0.join("env"), lines.concat())?)
    }
}

fn quoted(path: &Path) -> Result<String> {
    Ok(shlex::try_quote(&path.to_string_lossy())?.into_owned())
}
