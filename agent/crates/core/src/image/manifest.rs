//! An image's manifest, and the choice of this machine's image from an index.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::digest::Digest;
use crate::text;

/// The formats that [`Manifest::parse`] reads, as an `Accept` header.
pub const MEDIA_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";
const PLATFORMS_NAMED: usize = 8;

#[derive(Debug, thiserror::Error)]
pub enum ManifestError {
    #[error("the manifest cannot be read")]
    Unreadable(#[source] serde_json::Error),
    #[error("the manifest is neither an image nor an index; push it in the OCI format")]
    UnknownFormat,
    #[error("the image is not built for linux/{architecture}; its index has [{platforms}]")]
    NoPlatform { architecture: String, platforms: String },
}

pub enum Manifest {
    Image { layers: Vec<Descriptor> },
    Index { entries: Vec<Descriptor> },
}

#[derive(Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    pub urls: Option<Vec<String>>,
    annotations: Option<BTreeMap<String, String>>,
    platform: Option<Platform>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

/// How well an entry of an index suits a machine, from best to worst.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Exact,
    /// The entry is for a later level of the architecture, such as `amd64/v3`.
    OtherVariant,
    AnyPlatform,
}

impl Manifest {
    pub fn parse(json: &[u8]) -> Result<Self, ManifestError> {
        #[derive(Deserialize)]
        struct Either {
            layers: Option<Vec<Descriptor>>,
            manifests: Option<Vec<Descriptor>>,
        }
        match serde_json::from_slice(json).map_err(ManifestError::Unreadable)? {
            Either { layers: Some(layers), manifests: None } => Ok(Self::Image { layers }),
            Either { layers: None, manifests: Some(entries) } => Ok(Self::Index { entries }),
            _ => Err(ManifestError::UnknownFormat),
        }
    }
}

impl Descriptor {
    /// The name of the file that this layer is, if ORAS or a tool like it pushed one. A folder has a
    /// title too, but is an archive like any other layer.
    pub fn file_name(&self) -> Option<&Path> {
        let annotations = self.annotations.as_ref()?;
        if annotations.get("io.deis.oras.content.unpack").is_some_and(|unpack| unpack == "true") {
            return None;
        }
        annotations.get("org.opencontainers.image.title").map(Path::new)
    }

    fn fit(&self, architecture: &str) -> Option<Fit> {
        let Some(platform) = &self.platform else { return Some(Fit::AnyPlatform) };
        if platform.os != "linux" || oci_name(&platform.architecture) != architecture {
            return None;
        }
        Some(match platform.variant.as_deref() {
            None | Some("" | "v1" | "v8") => Fit::Exact,
            Some(_) => Fit::OtherVariant,
        })
    }
}

/// The entry of an index for Linux on `architecture`, which may have Rust's name or OCI's.
pub fn choose<'a>(
    entries: &'a [Descriptor],
    architecture: &str,
) -> Result<&'a Descriptor, ManifestError> {
    let architecture = oci_name(architecture);
    let suitable = entries.iter().filter_map(|entry| Some((entry.fit(architecture)?, entry)));
    let best = suitable.min_by(|(one, _), (other, _)| one.cmp(other));
    best.map(|(_, entry)| entry).ok_or_else(|| {
        let platforms = entries.iter().filter_map(|entry| entry.platform.as_ref());
        let names: Vec<_> = platforms
            .map(|platform| format!("{}/{}", platform.os, platform.architecture))
            .collect();
        let platforms = text::first_few(names.iter(), PLATFORMS_NAMED);
        ManifestError::NoPlatform { architecture: architecture.to_owned(), platforms }
    })
}

fn oci_name(architecture: &str) -> &str {
    match architecture {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The position of the entry that is chosen from these, each `OS/ARCHITECTURE[/VARIANT]` or empty.
    fn chosen(platforms: &[&str], architecture: &str) -> Result<u64, String> {
        let entry = |(position, platform): (usize, &&str)| {
            let parts: Vec<_> = platform.split('/').collect();
            let platform = parts.get(1).map(|architecture| {
                json!({"os": parts[0], "architecture": architecture, "variant": parts.get(2)})
            });
            json!({"digest": "sha256:00", "size": position, "platform": platform})
        };
        let entries: Vec<Descriptor> =
            serde_json::from_value(platforms.iter().enumerate().map(entry).collect()).unwrap();
        choose(&entries, architecture).map(|entry| entry.size).map_err(|error| error.to_string())
    }

    #[test]
    fn a_machine_gets_its_own_platform_or_else_an_entry_with_none() {
        let index = [
            "unknown/unknown",
            "",
            "windows/amd64",
            "linux/amd64/v3",
            "linux/amd64",
            "linux/arm64/v8",
        ];
        assert_eq!(chosen(&index, "x86_64"), Ok(4));
        assert_eq!(chosen(&index, "aarch64"), Ok(5));
        assert_eq!(chosen(&index, "riscv64"), Ok(1));
        assert_eq!(chosen(&["linux/arm/v7", "linux/aarch64"], "aarch64"), Ok(1));
        assert_eq!(
            chosen(&["linux/amd64", "linux/arm/v7"], "aarch64").unwrap_err(),
            "the image is not built for linux/arm64; its index has [linux/amd64, linux/arm]"
        );
    }
}
