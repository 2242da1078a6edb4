//! Brings a package's files from a folder or a registry into the state folder.
//!
//! A fetch runs as a step, so it has a timeout, attempts and a log, and the daemon's own memory never
//! holds a layer.

#[cfg(feature = "remote")]
mod credentials;
#[cfg(feature = "remote")]
mod download;
mod folder;
#[cfg(feature = "remote")]
mod image;
#[cfg(feature = "remote")]
mod layer;
mod on_wait;
#[cfg(feature = "remote")]
mod registry;
#[cfg(feature = "remote")]
mod response;
#[cfg(feature = "remote")]
mod retry;
#[cfg_attr(not(feature = "remote"), expect(dead_code, reason = "only layers remove files"))]
mod tree;
#[cfg(feature = "remote")]
mod zstd;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use nodekeeper_core::model::package::content::{Content, Dialect, Manifest};
use nodekeeper_core::model::package::{Origin, Package, validate};
use nodekeeper_core::model::period::Period;
use nodekeeper_core::model::sources::SourceSettings;
use serde::{Deserialize, Serialize};

#[cfg(feature = "remote")]
use self::image::Access;
use self::on_wait::OnWait;
use self::tree::Tree;
use crate::host::{document, files};
use crate::nodewright::config::read_config;
use crate::package_files::{FILES, MANIFEST_FILES, PackageFiles};

/// The folders of a source that may hold the package, in the order in which they are tried.
const PACKAGE_FOLDERS: [&str; 3] = ["", "package", "skyhook-package"];

/// All that a fetch needs. The daemon reads the credentials, since a pod's are not on the host.
#[derive(Serialize, Deserialize)]
pub struct Request {
    package: Package,
    /// The content folder to fill.
    into: PathBuf,
    max_bytes: u64,
    /// Set if the source is an image.
    #[cfg(feature = "remote")]
    access: Option<Access>,
}

impl Request {
    pub fn new(
        package: &Package,
        into: PathBuf,
        settings: &SourceSettings,
    ) -> anyhow::Result<Self> {
        #[cfg(feature = "remote")]
        let access = match &package.source {
            Some(Origin { image: Some(image), .. }) => {
                Some(Access::new(image, &package.version, settings)?)
            }
            _ => None,
        };
        let max_bytes = settings.max_size_mib.saturating_mul(1 << 20);
        Ok(Self {
            package: package.clone(),
            into,
            max_bytes,
            #[cfg(feature = "remote")]
            access,
        })
    }

    pub fn timeout(&self) -> Period {
        self.package.timeout()
    }

    /// After a success the files are synced to disk. After a failure none of them is left.
    pub async fn run(&self, on_wait: OnWait<'_>) -> anyhow::Result<Content> {
        files::renew_private_folder(&self.into)?;
        self.fetch(on_wait).await.inspect_err(|_| drop(fs::remove_dir_all(&self.into)))
    }

    async fn fetch(&self, on_wait: OnWait<'_>) -> anyhow::Result<Content> {
        let staging = self.into.join("staging");
        let origin = self.copy_source(&staging, on_wait).await?;
        let Some(package_folder) = find_package(&staging) else {
            bail!(
                "{origin} has no package.yaml or config.json, at its top or in /package or \
                 /skyhook-package"
            );
        };
        let root = self.into.join(FILES);
        fs::rename(package_folder, &root)?;
        files::if_present(fs::remove_dir_all(&staging))?;

        let (dialect, manifest) = read_manifest(&root).with_context(|| origin.clone())?;
        let content = Content { origin, dialect, manifest };
        self.validate(&content)?;
        PackageFiles::in_folder(&self.into).keep_original()?;
        files::sync_filesystem(&root)?;
        Ok(content)
    }

    /// Copies all of the source into `staging`, and returns the folder's path or the image's digest.
    #[cfg_attr(
        not(feature = "remote"),
        expect(clippy::unused_async, unused_variables, reason = "only a pull waits")
    )]
    async fn copy_source(&self, staging: &Path, on_wait: OnWait<'_>) -> anyhow::Result<String> {
        let mut tree = Tree::new(staging, self.max_bytes)?;
        #[cfg(feature = "remote")]
        if let Some(access) = &self.access {
            return access.pull(&mut tree, &self.into.join("layer"), on_wait).await;
        }
        let Some(Origin { path: Some(path), .. }) = &self.package.source else {
            bail!("the package has no source that this agent can fetch");
        };
        folder::copy(path, &mut tree).with_context(|| format!("cannot copy {}", path.display()))?;
        Ok(path.display().to_string())
    }

    fn validate(&self, content: &Content) -> anyhow::Result<()> {
        let wanted = &self.package.version;
        if let Some(version) = &content.manifest.version {
            ensure!(
                version == wanted,
                "{content} holds version {version}, and the Rollout asks for {wanted}"
            );
        }
        let mut merged = self.package.filled(Some(content));
        // A package may not have both, and the manifest has just given it `stages`.
        merged.source = None;
        validate::package(&merged).map_err(|cause| anyhow!("{content}: package.yaml: {cause}"))
    }
}

fn find_package(source: &Path) -> Option<PathBuf> {
    // Collecting the components drops the slash that joining an empty name adds.
    let mut folders = PACKAGE_FOLDERS.iter().map(|name| source.join(name).components().collect());
    folders.find(|folder: &PathBuf| {
        !folder.is_symlink() && MANIFEST_FILES.iter().any(|name| folder.join(name).exists())
    })
}

fn read_manifest(root: &Path) -> anyhow::Result<(Dialect, Manifest)> {
    let path = root.join("package.yaml");
    if !path.exists() {
        return Ok((Dialect::NodeWright, read_config(root)?.manifest()));
    }
    let source = document::read(&path)?.named("package.yaml");
    let [manifest] = <[_; 1]>::try_from(source.documents()?)
        .map_err(|_| source.error("the file must hold one document"))?;
    Ok((Dialect::Own, manifest))
}
