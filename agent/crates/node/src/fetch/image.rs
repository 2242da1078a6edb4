//! Pulls an image from a registry, a layer at a time, with no container runtime.

use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use futures_util::StreamExt;
use nodekeeper_core::model::names::Version;
use nodekeeper_core::model::package::Origin;
use nodekeeper_core::model::sources::SourceSettings;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::manifest::{OciDescriptor, OciImageManifest};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference};
use serde::{Deserialize, Serialize};

use super::credentials::{DockerConfig, Helper, Login};
use super::layer;
use super::tree::Tree;
use crate::tls;

/// How long the registry may send nothing. A whole transfer may take longer.
const IDLE_TIMEOUT: Duration = Duration::from_mins(1);
const ATTEMPTS_PER_LAYER: u32 = 3;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

/// An image, and all that is needed to reach its registry.
#[derive(Serialize, Deserialize)]
pub struct Access {
    reference: String,
    login: Login,
    helper: Option<Helper>,
    /// Extra certificate authorities, in PEM.
    authorities: Option<String>,
    plain_http: Vec<String>,
}

impl Access {
    /// Reads the files that `settings` names. It runs in the daemon, so it starts no helper.
    pub fn new(image: &str, version: &Version, settings: &SourceSettings) -> anyhow::Result<Self> {
        let reference = Origin::reference(image, version).map_err(|cause| anyhow!(cause))?;
        let docker_config = DockerConfig::read(settings.auth_file.as_deref())?;
        let read = |path: &Path| {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Self {
            reference: reference.whole(),
            login: docker_config.login(&reference),
            helper: docker_config.helper(&reference),
            authorities: settings.ca_file.as_deref().map(read).transpose()?,
            plain_http: settings.plain_http.clone(),
        })
    }

    /// Unpacks the image into `tree`, and returns its reference with the digest that was pulled. Each
    /// layer is downloaded to the file `scratch` first.
    pub async fn pull(&self, tree: &mut Tree, scratch: &Path) -> anyhow::Result<String> {
        let pull = async {
            let image = self.open().await?;
            let pinned = image.pinned_reference();
            println!("{} is {pinned}", self.reference);
            image.unpack(tree, scratch).await?;
            anyhow::Ok(pinned)
        };
        pull.await.with_context(|| format!("cannot pull {}", self.reference))
    }

    /// Gets the manifest with the login from the Docker config, or with none. The credential helper is
    /// asked only if that fails, so that a broken helper cannot stop a pull that does not need it.
    async fn open(&self) -> anyhow::Result<RemoteImage> {
        let opened = self.open_as(&self.login.to_auth()?).await;
        let (Err(error), Some(helper)) = (&opened, &self.helper) else { return opened };
        println!("{error:#}; asking {} for credentials", helper.program());
        let auth = helper.get().map_err(|helper_error| anyhow!("{error:#}; {helper_error:#}"))?;
        self.open_as(&auth).await
    }

    async fn open_as(&self, auth: &RegistryAuth) -> anyhow::Result<RemoteImage> {
        // A client keeps the first credentials that it is given, so each attempt needs its own.
        let client = self.client()?;
        let reference: Reference = self.reference.parse()?;
        let (manifest, digest) = client.pull_image_manifest(&reference, auth).await?;
        Ok(RemoteImage { client, reference, manifest, digest })
    }

    fn client(&self) -> anyhow::Result<Client> {
        tls::install_crypto_provider();
        let bundle = self.authorities.as_deref().unwrap_or_default();
        let extra_root_certificates = bundle
            .split_inclusive("-----END CERTIFICATE-----")
            .filter(|pem| pem.contains("BEGIN"))
            .map(|pem| Certificate { encoding: CertificateEncoding::Pem, data: pem.into() })
            .collect();
        Ok(Client::try_from(ClientConfig {
            protocol: ClientProtocol::HttpsExcept(self.plain_http.clone()),
            extra_root_certificates,
            connect_timeout: Some(IDLE_TIMEOUT),
            read_timeout: Some(IDLE_TIMEOUT),
            ..ClientConfig::default()
        })?)
    }
}

/// An image whose manifest has been read, with the client that the registry accepted.
struct RemoteImage {
    client: Client,
    reference: Reference,
    manifest: OciImageManifest,
    digest: String,
}

impl RemoteImage {
    fn pinned_reference(&self) -> String {
        format!("{}/{}@{}", self.reference.registry(), self.reference.repository(), self.digest)
    }

    async fn unpack(&self, tree: &mut Tree, scratch: &Path) -> anyhow::Result<()> {
        for (number, descriptor) in (1..).zip(&self.manifest.layers) {
            let title = format!("layer {number} of {}", self.manifest.layers.len());
            tree.check_size(descriptor.size.unsigned_abs())?;
            // A layer is downloaded whole, so that its digest is verified before it is unpacked.
            with_retries(&title, async || self.download(descriptor, scratch, &title).await).await?;
            layer::unpack(BufReader::new(File::open(scratch)?), tree)
                .with_context(|| title.clone())?;
            fs::remove_file(scratch)?;
            println!("{title} is unpacked");
        }
        Ok(())
    }

    /// Fails unless the bytes match the layer's digest, which the client checks at the end of the stream.
    async fn download(&self, layer: &OciDescriptor, to: &Path, title: &str) -> anyhow::Result<()> {
        let mut chunks = self.client.pull_blob_stream(&self.reference, layer).await?;
        let mut file = File::create(to)?;
        let size = layer.size.unsigned_abs();
        let mut received = 0;
        let mut last_report = Instant::now();
        while let Some(chunk) = chunks.next().await.transpose()? {
            received += chunk.len() as u64;
            ensure!(received <= size, "the layer is longer than the image's manifest says");
            file.write_all(&chunk)?;
            if last_report.elapsed() >= PROGRESS_INTERVAL {
                println!("{title}: {} of {} MiB", received >> 20, size >> 20);
                last_report = Instant::now();
            }
        }
        Ok(())
    }
}

/// Retries one layer, so that a dropped connection does not cost the layers that are already here.
async fn with_retries(
    title: &str,
    attempt: impl AsyncFn() -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    for failures in 1..ATTEMPTS_PER_LAYER {
        let Err(error) = attempt().await else { return Ok(()) };
        println!("{title}: {error:#}; trying again");
        tokio::time::sleep(Duration::from_secs(failures.into())).await;
    }
    attempt().await.with_context(|| title.to_owned())
}
