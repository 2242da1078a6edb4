//! Brings a package's files from a folder or a registry into the state folder.
//!
//! It runs as a step, so it has a timeout, attempts and a log, and the daemon's own memory never
//! holds a layer.

pub mod credentials;
pub mod folder;
pub mod image;
pub mod layer;
pub mod tree;
pub mod zstd;

use std::fs;
use std::path::{Path, PathBuf};

use self::tree::Tree;
use crate::nodewright::config::read_config;
use anyhow::{Context, bail, ensure};
use nodekeeper_core::model::package::content::{Content, Dialect, Manifest, Origin};
use nodekeeper_core::model::package::{Package, nodewright};
use nodekeeper_core::model::sources::SourceSettings;
use serde::{Deserialize, Serialize};

use crate::host::{document, files};

/// Under a content folder.
pub const FILES: &str = "files";
/// Where a package may be in a source, in the order in which it is looked for.
const PLACES: [&str; 3] = ["", "package", "skyhook-package"];

/// All that a fetch needs. The daemon reads the credentials, since a pod's are not on the host.
#[derive(Serialize, Deserialize)]
pub struct Request {
    package: Package,
    into: PathBuf,
    max_bytes: u64,
    access: Option<image::Access>,
}

impl Request {
    pub fn new(
        package: &Package,
        into: PathBuf,
        settings: &SourceSettings,
    ) -> anyhow::Result<Self> {
        let image = package.source.as_ref().and_then(|it| it.image.as_ref());
        let access =
            image.map(|it| image::Access::new(it, &package.version, settings)).transpose()?;
        Ok(Self {
            package: package.clone(),
            into,
            max_bytes: settings.max_size_mib.saturating_mul(1 << 20),
            access,
        })
    }

    /// When it returns, the files are on disk. After a failure, none is left.
    pub async fn carry_out(&self) -> anyhow::Result<Content> {
        files::renew_private_folder(&self.into)?;
        self.fetch().await.inspect_err(|_| drop(fs::remove_dir_all(&self.into)))
    }

    async fn fetch(&self) -> anyhow::Result<Content> {
        let staging = self.into.join("staging");
        let mut tree = Tree::new(&staging, self.max_bytes)?;
        let origin = match (&self.package.source, &self.access) {
            (_, Some(access)) => access.pull(&mut tree, &self.into.join("layer")).await?,
            (Some(Origin { path: Some(path), .. }), _) => {
                folder::copy(path, &mut tree)
                    .with_context(|| format!("cannot copy {}", path.display()))?;
                path.display().to_string()
            }
            _ => bail!("the package has no source"),
        };
        let has_package = |it: &PathBuf| {
            !it.is_symlink()
                && ["package.yaml", "config.json"].iter().any(|name| it.join(name).exists())
        };
        let place =
            PLACES.iter().map(|it| staging.join(it).components().collect()).find(has_package);
        let place = place.with_context(|| format!("{origin} has no package.yaml or config.json, at its top or in /package or /skyhook-package"))?;
        let root = self.into.join(FILES);
        fs::rename(place, &root)?;
        files::if_present(fs::remove_dir_all(&staging))?;

        let (dialect, manifest) = read(&root).with_context(|| origin.clone())?;
        if let Some(version) = &manifest.version {
            ensure!(
                *version == self.package.version,
                "{origin} holds version {version}, and the Rollout asks for {}",
                self.package.version
            );
        }
        let content = Content { origin, dialect, manifest };
        let mut whole = self.package.filled(Some(&content));
        whole.source = None;
        whole
            .validation_error()
            .map_or(Ok(()), |cause| Err(anyhow::anyhow!("{content}: package.yaml: {cause}")))?;
        nix::unistd::syncfs(fs::File::open(&root)?)?;
        Ok(content)
    }
}

fn read(root: &Path) -> anyhow::Result<(Dialect, Manifest)> {
    let path = root.join("package.yaml");
    if !path.exists() {
        return Ok((Dialect::NodeWright, nodewright::manifest(&read_config(root)?)?));
    }
    let source = document::read(&path)?.named("package.yaml");
    let [manifest] = <[_; 1]>::try_from(source.documents()?)
        .map_err(|_| source.error("it must hold one document"))?;
    Ok((Dialect::Own, manifest))
}

/// The HTTP client leaves the choice to the program. It is an error only to choose twice.
pub fn choose_cryptography() {
    #[expect(deprecated, reason = "ring is what the Kubernetes client already brings")]
    drop(rustls::crypto::ring::default_provider().install_default());
}
