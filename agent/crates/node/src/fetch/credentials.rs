//! Finds a registry's credentials in a Docker config, which is also the format of an image pull secret.
//!
//! `docker_credential` talks to credential helpers. The entry is chosen here, because that crate
//! knows neither keys that name a repository nor `registrytoken`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::host::files;

const DOCKER_HUB: &str = "index.docker.io";
/// The name under which `docker login` gives Docker Hub's credentials to a helper.
const DOCKER_HUB_SERVER: &str = "https://index.docker.io/v1/";

/// The parts of Docker's `config.json` that are about credentials.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DockerConfig {
    auths: BTreeMap<String, Login>,
    /// The credential helper for each registry.
    cred_helpers: Option<BTreeMap<String, String>>,
    /// The credential helper for every other registry.
    creds_store: Option<String>,
}

impl DockerConfig {
    /// Reads `auth_file`, which must exist, or else the user's own config, which need not.
    pub fn read(auth_file: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = auth_file.map(Path::to_owned).or_else(default_path) else {
            return Ok(Self::default());
        };
        let read = match auth_file {
            Some(_) => fs::read(&path).map(Some),
            None => files::if_present(fs::read(&path)),
        };
        let Some(bytes) = read.with_context(|| format!("cannot read {}", path.display()))? else {
            return Ok(Self::default());
        };
        // Serde's own message may quote a password.
        serde_json::from_slice(&bytes).map_err(|error| {
            let (path, line, column) = (path.display(), error.line(), error.column());
            anyhow!("{path}: line {line}, column {column}: this is not a Docker config")
        })
    }

    /// The credentials for `image` that are in the file itself. They are empty if it has none.
    pub fn login(&self, image: &Reference) -> Login {
        most_specific(&self.auths, image).cloned().unwrap_or_default()
    }

    pub fn helper(&self, image: &Reference) -> Option<Helper> {
        let for_registry =
            self.cred_helpers.as_ref().and_then(|helpers| most_specific(helpers, image));
        let name = for_registry.or(self.creds_store.as_ref())?;
        // An empty name switches `credsStore` off for one registry.
        if name.is_empty() {
            return None;
        }
        let server = match image.resolve_registry() {
            DOCKER_HUB => DOCKER_HUB_SERVER,
            registry => registry,
        };
        Some(Helper { name: name.clone(), server: server.to_owned() })
    }
}

fn default_path() -> Option<PathBuf> {
    let folder = match env::var_os("DOCKER_CONFIG") {
        Some(folder) => PathBuf::from(folder),
        None => env::home_dir()?.join(".docker"),
    };
    Some(folder.join("config.json"))
}

/// The entry whose key names the most of `image`'s registry and repository.
fn most_specific<'a, T>(entries: &'a BTreeMap<String, T>, image: &Reference) -> Option<&'a T> {
    let wanted = Path::new(image.resolve_registry()).join(image.repository());
    entries
        .iter()
        .map(|(key, entry)| (normalize_key(key), entry))
        .filter(|(key, _)| wanted.starts_with(key))
        .max_by_key(|(key, _)| key.len())
        .map(|(_, entry)| entry)
}

/// Turns a key into `HOST/` or `HOST/REPOSITORY`. Old clients write keys as URLs.
fn normalize_key(key: &str) -> String {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/');
    let key = key.strip_suffix("/v1").or(key.strip_suffix("/v2")).unwrap_or(key);
    let (host, repository) = key.split_once('/').unwrap_or((key, ""));
    let host = Reference::with_tag(host.into(), String::new(), String::new());
    format!("{}/{repository}", host.resolve_registry())
}

/// One entry of `auths`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Login {
    /// `USER:PASSWORD` in base64.
    auth: String,
    username: String,
    password: String,
    registrytoken: String,
}

impl Login {
    pub fn to_auth(&self) -> anyhow::Result<RegistryAuth> {
        if !self.registrytoken.is_empty() {
            Ok(RegistryAuth::Bearer(self.registrytoken.clone()))
        } else if !self.auth.is_empty() {
            decode_auth(&self.auth).context("the registry's `auth` is not USER:PASSWORD in base64")
        } else if !self.username.is_empty() {
            Ok(RegistryAuth::Basic(self.username.clone(), self.password.clone()))
        } else {
            Ok(RegistryAuth::Anonymous)
        }
    }
}

fn decode_auth(auth: &str) -> Option<RegistryAuth> {
    let decoded = String::from_utf8(BASE64_STANDARD.decode(auth).ok()?).ok()?;
    let (user, password) = decoded.split_once(':')?;
    Some(RegistryAuth::Basic(user.into(), password.into()))
}

/// A credential helper, and the registry to ask it about.
#[derive(Serialize, Deserialize)]
pub struct Helper {
    name: String,
    server: String,
}

impl Helper {
    pub fn program(&self) -> String {
        format!("docker-credential-{}", self.name)
    }

    /// Runs the helper and waits for it, with no timeout of its own. Only the fetch step may call
    /// this: its supervisor ends both at the step's timeout, while the daemon would hang.
    pub fn get(&self) -> anyhow::Result<RegistryAuth> {
        let program = self.program();
        let config = json!({"credsStore": self.name}).to_string();
        match docker_credential::get_credential_from_reader(config.as_bytes(), &self.server) {
            Ok(DockerCredential::UsernamePassword(user, password)) => {
                Ok(RegistryAuth::Basic(user, password))
            }
            Ok(DockerCredential::IdentityToken(_)) => {
                bail!("{program} returned an identity token, and those are not supported")
            }
            // Helpers print their errors on either stream.
            Err(CredentialRetrievalError::HelperFailure { stdout, stderr, .. }) => {
                bail!("{program} failed: {}", format!("{} {}", stdout.trim(), stderr.trim()).trim())
            }
            Err(CredentialRetrievalError::HelperCommunicationError) => {
                bail!("cannot run {program}; check that it is on the host, in the agent's PATH")
            }
            Err(error) => bail!("{program} gave no credentials: {error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_for_the_registry_goes_before_the_default_one() {
        let helpers = json!({"a.example": "for-a", "b.example": "", "docker.io": "hub"});
        let config = json!({"credHelpers": helpers, "credsStore": "store"});
        let config: DockerConfig = serde_json::from_value(config).unwrap();
        for (image, expected) in [
            ("a.example/p:1", Some("for-a a.example")),
            ("b.example/p:1", None),
            ("a.example:5000/p:1", Some("store a.example:5000")),
            ("p:1", Some("hub https://index.docker.io/v1/")),
        ] {
            let helper = config.helper(&image.parse().unwrap());
            let chosen = helper.map(|helper| format!("{} {}", helper.name, helper.server));
            assert_eq!(chosen.as_deref(), expected, "{image}");
        }
    }
}
