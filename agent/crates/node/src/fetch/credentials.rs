//! Finds a registry's credentials in a Docker config, which an image pull secret also is.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use serde::{Deserialize, Serialize};

use crate::host::files;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Login {
    auth: String,
    username: String,
    password: String,
    registrytoken: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    auths: BTreeMap<String, Login>,
}

/// A file that is named must exist. The user's own need not.
pub fn find(named: Option<&Path>, image: &Reference) -> anyhow::Result<Login> {
    let usual = || {
        Some(
            env::var_os("DOCKER_CONFIG")
                .map(PathBuf::from)
                .or(Some(env::home_dir()?.join(".docker")))?
                .join("config.json"),
        )
    };
    let Some(path) = named.map(Path::to_owned).or_else(usual) else { return Ok(Login::default()) };
    let bytes = if named.is_some() {
        fs::read(&path).map(Some)
    } else {
        files::if_present(fs::read(&path))
    };
    let Some(bytes) = bytes.with_context(|| format!("cannot read {}", path.display()))? else {
        return Ok(Login::default());
    };
    // Serde's own message may quote a password.
    let config: Config = serde_json::from_slice(&bytes).map_err(|it| {
        anyhow!(
            "{}: line {}, column {}: this is not a Docker config",
            path.display(),
            it.line(),
            it.column()
        )
    })?;
    let wanted = Path::new(image.resolve_registry()).join(image.repository());
    let matching = config
        .auths
        .into_iter()
        .map(|(key, login)| (scope(&key), login))
        .filter(|(scope, _)| wanted.starts_with(scope));
    Ok(matching.max_by_key(|(scope, _)| scope.len()).map(|(_, login)| login).unwrap_or_default())
}

/// The host and any repository that a key stands for. Old clients write keys as URLs.
fn scope(key: &str) -> String {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest).trim_end_matches('/');
    let key = key.strip_suffix("/v1").or(key.strip_suffix("/v2")).unwrap_or(key);
    let (host, repository) = key.split_once('/').unwrap_or((key, ""));
    let host = Reference::with_tag(host.into(), String::new(), String::new());
    format!("{}/{repository}", host.resolve_registry())
}

impl Login {
    pub fn to_auth(&self) -> anyhow::Result<RegistryAuth> {
        if !self.registrytoken.is_empty() {
            Ok(RegistryAuth::Bearer(self.registrytoken.clone()))
        } else if !self.auth.is_empty() {
            let pair =
                BASE64_STANDARD.decode(&self.auth).ok().and_then(|it| String::from_utf8(it).ok());
            let (user, password) = pair
                .as_ref()
                .and_then(|it| it.split_once(':'))
                .context("the registry's `auth` is not USER:PASSWORD in base64")?;
            Ok(RegistryAuth::Basic(user.into(), password.into()))
        } else if !self.username.is_empty() {
            Ok(RegistryAuth::Basic(self.username.clone(), self.password.clone()))
        } else {
            Ok(RegistryAuth::Anonymous)
        }
    }
}
