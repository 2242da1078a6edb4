//! Reads and sets the power of one Redfish `ComputerSystem`.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use reqwest::header::ACCEPT;
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url, redirect};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::sleep;

use super::config::Redfish;
use super::{secrets, tls};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_REPLY_BYTES: usize = 1 << 20;
const MAX_REDIRECTS: usize = 3;
/// A cause goes into the ledger, and may list every name in a certificate.
const MAX_CAUSE_CHARS: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Config(String),
    #[error("the BMC did not answer within {}s", TIMEOUT.as_secs())]
    Timeout,
    #[error(
        "the BMC's certificate is not trusted ({0}); it must be X.509 v3, and caFile must have it, \
         or have its CA's if it names the url's host in a subjectAltName"
    )]
    Untrusted(String),
    #[error("cannot reach the BMC: {0}")]
    Transport(String),
    #[error("the BMC answered {0}{hint}", hint = hint(*.0))]
    Refused(StatusCode),
    #[error("the BMC's reply is larger than {} MiB", MAX_REPLY_BYTES >> 20)]
    TooLarge,
    #[error(
        "the BMC's reply has no PowerState or Reset action; check that the url names one system"
    )]
    NotASystem,
    #[error("the BMC's Reset action is on another host, which is not given the password")]
    ForeignTarget,
    #[error("the BMC does not offer both ForceOff and On; use a `command` for it")]
    Unsupported,
}

impl Error {
    /// Whether the BMC may only be busy or restarting. A refused login is not, and could lock the account.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(status) => status.is_server_error(),
            other => matches!(other, Self::Transport(_)),
        }
    }
}

fn hint(status: StatusCode) -> &'static str {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
            "; check the username, the password and the account's role"
        }
        StatusCode::NOT_FOUND => "; check the url",
        _ if status.is_redirection() => ", and a redirect is followed only on the same host",
        _ => "",
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum PowerState {
    On,
    Off,
    /// Such as `PoweringOn` and `PoweringOff`.
    #[serde(other)]
    Changing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
enum ResetType {
    On,
    ForceOn,
    ForceOff,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Resource {
    power_state: PowerState,
    actions: Actions,
}

#[derive(Deserialize)]
struct Actions {
    #[serde(rename = "#ComputerSystem.Reset")]
    reset: ResetAction,
}

#[derive(Deserialize)]
struct ResetAction {
    target: String,
    /// Some BMCs list these elsewhere.
    #[serde(rename = "ResetType@Redfish.AllowableValues")]
    allowed: Option<Vec<ResetType>>,
}

/// A system that has been read once, and has all that a power cycle needs.
pub struct System {
    bmc: Bmc,
    reset: Url,
    on: ResetType,
    /// The power at that first read.
    pub found: PowerState,
}

struct Bmc {
    client: Client,
    system: Url,
    username: String,
    password: SecretString,
}

impl System {
    pub async fn open(settings: Redfish, node: &str) -> Result<Self, Error> {
        let url = settings.url.of(node).map_err(Error::Config)?;
        // A file on a dead mount must not stop the controller's one thread.
        let reading = tokio::task::spawn_blocking(move || Bmc::new(settings, url));
        let bmc = match tokio::time::timeout(TIMEOUT, reading).await {
            Ok(Ok(bmc)) => bmc.map_err(|error| Error::Config(format!("{error:#}")))?,
            _ => return Err(Error::Config("the read of passwordFile or caFile hangs".into())),
        };
        let Resource { power_state, actions: Actions { reset: action } } = bmc.read().await?;
        let reset = bmc.system.join(&action.target).map_err(|_| Error::NotASystem)?;
        if reset.origin() != bmc.system.origin() {
            return Err(Error::ForeignTarget);
        }
        let offers =
            |kind: &ResetType| action.allowed.as_ref().is_none_or(|all| all.contains(kind));
        match [ResetType::On, ResetType::ForceOn].into_iter().find(offers) {
            Some(on) if offers(&ResetType::ForceOff) => {
                Ok(Self { bmc, reset, on, found: power_state })
            }
            _ => Err(Error::Unsupported),
        }
    }

    pub async fn power(&self) -> Result<PowerState, Error> {
        Ok(self.bmc.read().await?.power_state)
    }

    /// A success means only that the BMC has accepted the request.
    pub async fn ask_for_off(&self) -> Result<(), Error> {
        self.reset(ResetType::ForceOff).await
    }

    pub async fn ask_for_on(&self) -> Result<(), Error> {
        self.reset(self.on).await
    }

    async fn reset(&self, kind: ResetType) -> Result<(), Error> {
        let request = self.bmc.client.post(self.reset.clone()).json(&json!({"ResetType": kind}));
        within_timeout(self.bmc.send(request)).await.map(drop)
    }
}

impl Bmc {
    fn new(settings: Redfish, system: Url) -> anyhow::Result<Self> {
        let origin = system.origin();
        let on_same_host = redirect::Policy::custom(move |next| {
            if next.url().origin() == origin && next.previous().len() <= MAX_REDIRECTS {
                next.follow()
            } else {
                next.stop()
            }
        });
        tls::install_provider();
        // BMCs are on a network of their own, and drop idle connections without notice.
        let builder = Client::builder().no_proxy().pool_max_idle_per_host(0).redirect(on_same_host);
        let builder = match &settings.ca_file {
            Some(path) => {
                builder.tls_backend_preconfigured(tls::trusting(secrets::certificates(path)?)?)
            }
            None if system.scheme() == "http" => builder.tls_certs_only([]),
            None => builder,
        };
        let client = builder.build().map_err(|error| {
            anyhow::Error::new(error).context("no certificate is trusted; set caFile")
        })?;
        let password = secrets::password(&settings.password_file)?;
        Ok(Self { client, system, username: settings.username, password })
    }

    async fn read(&self) -> Result<Resource, Error> {
        within_timeout(async {
            let mut response = self.send(self.client.get(self.system.clone())).await?;
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await? {
                if body.len() + chunk.len() > MAX_REPLY_BYTES {
                    return Err(Error::TooLarge);
                }
                body.extend_from_slice(&chunk);
            }
            serde_json::from_slice(&body).map_err(|_| Error::NotASystem)
        })
        .await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Error> {
        let request = request.basic_auth(&self.username, Some(self.password.expose_secret()));
        let response = request.header(ACCEPT, "application/json").send().await?;
        let status = response.status();
        if status.is_success() { Ok(response) } else { Err(Error::Refused(status)) }
    }
}

/// Looks at the time first, unlike `tokio::time::timeout`. A process that was frozen in the middle of a
/// handshake must not go on to send its request when it wakes.
async fn within_timeout<T>(call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    tokio::select! {
        biased;
        () = sleep(TIMEOUT) => Err(Error::Timeout),
        result = call => result,
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let mut cause = error.source().unwrap_or(&error);
        // An `io::Error` skips the error that it wraps when it is asked for its source.
        while let Some(inner) = match cause.downcast_ref().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped as _),
            None => cause.source(),
        } {
            cause = inner;
        }
        let text = nodekeeper_core::text::printable(&cause.to_string());
        let text = text.chars().take(MAX_CAUSE_CHARS).collect();
        match cause.downcast_ref() {
            Some(rustls::Error::InvalidCertificate(_)) => Self::Untrusted(text),
            _ => Self::Transport(text),
        }
    }
}
