//! Pulls an image from a registry, a layer at a time, with no container runtime.

use std::fs::{self, File};
use std::io::{BufReader, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use futures_util::StreamExt;
use nodekeeper_core::model::names::Version;
use nodekeeper_core::model::package::content::Origin;
use nodekeeper_core::model::sources::SourceSettings;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::manifest::OciDescriptor;
use oci_client::{Client, Reference};
use serde::{Deserialize, Serialize};

use super::credentials::{self, Login};
use super::layer;
use super::tree::Tree;

/// Of silence, not of the whole transfer.
const PATIENCE: Duration = Duration::from_mins(1);
const TRIES_FOR_A_LAYER: u32 = 3;
const BETWEEN_REPORTS: Duration = Duration::from_secs(5);

#[derive(Serialize, Deserialize)]
pub struct Access {
    reference: String,
    login: Login,
    authorities: Option<String>,
    plain_http: Vec<String>,
}

impl Access {
    pub fn new(image: &str, version: &Version, settings: &SourceSettings) -> anyhow::Result<Self> {
        let reference = Origin::reference(image, version).map_err(|cause| anyhow!(cause))?;
        let read = |path: &Path| {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        Ok(Self {
            login: credentials::find(settings.auth_file.as_deref(), &reference)?,
            reference: reference.whole(),
            authorities: settings.ca_file.as_deref().map(read).transpose()?,
            plain_http: settings.plain_http.clone(),
        })
    }

    /// Returns the reference with the digest that was pulled. Each layer passes through `scratch`.
    pub async fn pull(&self, tree: &mut Tree, scratch: &Path) -> anyhow::Result<String> {
        let pull = async {
            let (client, image) = (self.client()?, self.reference.parse::<Reference>()?);
            let (manifest, digest) =
                client.pull_image_manifest(&image, &self.login.to_auth()?).await?;
            let pinned = format!("{}/{}@{digest}", image.registry(), image.repository());
            println!("{} is {pinned}", self.reference);
            for (number, descriptor) in (1..).zip(&manifest.layers) {
                let title = format!("layer {number} of {}", manifest.layers.len());
                tree.check_room(descriptor.size.unsigned_abs())?;
                persist(&title, async || {
                    download(&client, &image, descriptor, scratch, &title).await
                })
                .await?;
                // Only now, when its digest has been verified.
                layer::unpack(BufReader::new(File::open(scratch)?), tree)
                    .with_context(|| title.clone())?;
                fs::remove_file(scratch)?;
                println!("{title} is unpacked");
            }
            anyhow::Ok(pinned)
        };
        pull.await.with_context(|| format!("cannot pull {}", self.reference))
    }

    fn client(&self) -> anyhow::Result<Client> {
        super::choose_cryptography();
        let bundle =
            self.authorities.iter().flat_map(|it| it.split_inclusive("-----END CERTIFICATE-----"));
        let certificate =
            |pem: &str| Certificate { encoding: CertificateEncoding::Pem, data: pem.into() };
        Ok(Client::try_from(ClientConfig {
            protocol: ClientProtocol::HttpsExcept(self.plain_http.clone()),
            extra_root_certificates: bundle
                .filter(|it| it.contains("BEGIN"))
                .map(certificate)
                .collect(),
            connect_timeout: Some(PATIENCE),
            read_timeout: Some(PATIENCE),
            ..ClientConfig::default()
        })?)
    }
}

/// A dropped connection must not cost the layers that are already here.
async fn persist(title: &str, attempt: impl AsyncFn() -> anyhow::Result<()>) -> anyhow::Result<()> {
    for tried in 1..TRIES_FOR_A_LAYER {
        let Err(error) = attempt().await else { return Ok(()) };
        println!("{title}: {error:#}; trying again");
        tokio::time::sleep(Duration::from_secs(tried.into())).await;
    }
    attempt().await.with_context(|| title.to_owned())
}

/// The stream ends with an error unless the bytes have the digest.
async fn download(
    client: &Client,
    image: &Reference,
    layer: &OciDescriptor,
    to: &Path,
    title: &str,
) -> anyhow::Result<()> {
    let (mut chunks, mut file) = (client.pull_blob_stream(image, layer).await?, File::create(to)?);
    let (size, mut received, mut reported) = (layer.size.unsigned_abs(), 0, Instant::now());
    while let Some(chunk) = chunks.next().await.transpose()? {
        received += chunk.len() as u64;
        ensure!(received <= size, "it is longer than the image says");
        file.write_all(&chunk)?;
        if reported.elapsed() >= BETWEEN_REPORTS {
            println!("{title}: {} of {} MiB", received >> 20, size >> 20);
            reported = Instant::now();
        }
    }
    Ok(())
}
