//! An HTTP client for one server: TCP, then any proxy's tunnel, then TLS.

use std::io;
use std::sync::Arc;

use anyhow::{Context, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use hyper_rustls::{
    FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder, MaybeHttpsStream,
};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::config::AuthInfo;
use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use super::calls::DEADLINE;
use super::credential::Identity;

/// Opens the stream that TLS runs over. It is one type for every kind of proxy, so that the binary
/// holds one HTTP client and not four.
type Dialer = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

pub type Transport = Client<TimeoutConnector<HttpsConnector<Dialer>>, Body>;

/// Blocks while it reads the certificate authorities.
pub fn open(config: &kube::Config, identity: Option<&Identity>) -> anyhow::Result<Transport> {
    let mut anonymous = config.clone();
    anonymous.auth_info = AuthInfo::default();
    let mut tls = anonymous.rustls_client_config()?;
    let dialer = dialer(config.proxy_url.as_ref(), &tls)?;
    if let Some(identity) = identity {
        present(&mut tls, identity).context("cannot use the client certificate")?;
    }
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(dialer));
    connector.set_connect_timeout(Some(DEADLINE));
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    connector.set_reset_reader_on_write(true);
    Ok(Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector))
}

/// rustls's usual way would refuse a version 1 certificate, which is what `openssl x509 -req` makes.
fn present(tls: &mut rustls::ClientConfig, identity: &Identity) -> anyhow::Result<()> {
    let chain = CertificateDer::pem_slice_iter(&identity.certificate).collect::<Result<_, _>>()?;
    let key = PrivateKeyDer::from_pem_slice(&identity.key)?;
    let key = tls.crypto_provider().key_provider.load_private_key(key)?;
    tls.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)));
    Ok(())
}

fn dialer(proxy: Option<&Uri>, tls: &rustls::ClientConfig) -> anyhow::Result<Dialer> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    // With Nagle's algorithm, a request that follows the TLS handshake waits 40 ms for the server's
    // delayed acknowledgement.
    tcp.set_nodelay(true);
    let Some(proxy) = proxy else {
        return Ok(Dialer::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    let failed = |error: BoxError| {
        let cause = anyhow::Error::from_boxed(error);
        BoxError::from(io::Error::other(format!("the proxy failed: {cause:#}")))
    };
    match proxy.scheme_str().unwrap_or_default() {
        "http" | "https" => {
            let mut tunnel = Tunnel::new(proxy.clone(), HttpsConnector::from((tcp, tls.clone())));
            if let Some((user, password)) = login(proxy) {
                let pair = BASE64_STANDARD.encode(format!("{user}:{password}"));
                tunnel = tunnel.with_auth(format!("Basic {pair}").try_into()?);
            }
            Ok(Dialer::new(tunnel.map_err(move |error| failed(error.into()))))
        }
        "socks5" | "socks5h" => {
            let address = match (proxy.host(), proxy.port()) {
                (Some(host), None) => format!("socks5://{host}:1080").parse()?,
                _ => proxy.clone(),
            };
            let mut socks = SocksV5::new(address, tcp);
            if let Some((user, password)) = login(proxy) {
                socks = socks.with_auth(user, password);
            }
            let socks = socks.map_response(MaybeHttpsStream::Http);
            Ok(Dialer::new(socks.map_err(move |error| failed(error.into()))))
        }
        other => bail!("the proxy's scheme is {other}, and must be http, https or socks5"),
    }
}

/// The user and the password in a proxy's URL.
fn login(proxy: &Uri) -> Option<(String, String)> {
    let (login, _) = proxy.authority()?.as_str().rsplit_once('@')?;
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(user), decode(password)))
}
