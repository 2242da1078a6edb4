//! The read-only port: `/healthz`, `/readyz` and `/metrics`.

pub mod controller;
pub mod crowd;
pub mod metrics;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use self::crowd::Crowd;
use self::metrics::Metrics;
use anyhow::Context;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

/// After a failed accept, as when descriptors run out.
pub const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const PLAIN: &str = "text/plain; charset=utf-8";

/// What stands behind the port: an agent or a controller.
pub trait Site: Clone + Send + Sync + 'static {
    /// Whether it is ready, and the text that says why.
    fn readiness(&self) -> (bool, String);

    fn metrics(&self) -> Metrics;
}

/// An address and a port. `:9847` is every address.
#[derive(Clone, Copy, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Address(pub SocketAddr);

impl TryFrom<String> for Address {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let numeric = match text.split_once(':') {
            Some(("", port)) => format!("0.0.0.0:{port}"),
            Some(("localhost", port)) => format!("127.0.0.1:{port}"),
            _ => text.clone(),
        };
        let cause = |_| format!("`{text}` is not an address and port, such as 127.0.0.1:9847");
        numeric.parse().map(Self).map_err(cause)
    }
}

fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        tracing::info!("listening on http://{}", listener.local_addr()?);
        TcpListener::from_std(listener)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

/// Any user can take a port, and that must not keep the daemon from its work.
pub fn spawn(address: SocketAddr, site: impl Site) -> anyhow::Result<()> {
    const BETWEEN_TRIES: Duration = Duration::from_secs(2);
    let mut listener = match bind(address) {
        Err(error)
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::AddrInUse) =>
        {
            tracing::warn!("{error:#}; trying again");
            None
        }
        bound => Some(bound?),
    };
    tokio::spawn(async move {
        loop {
            if let Some(listener) = listener {
                return serve(listener, site).await;
            }
            sleep(BETWEEN_TRIES).await;
            listener = bind(address).ok();
        }
    });
    Ok(())
}

async fn serve(listener: TcpListener, site: impl Site) {
    let mut clients = Crowd::default();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let site = site.clone();
        let client = async move {
            let service = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(respond(
                    &site,
                    request.method(),
                    request.uri().path(),
                )))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(MAX_REQUEST_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            drop(timeout(CLIENT_PATIENCE, connection).await);
        };
        clients.admit(client).await;
    }
}

fn respond(site: &impl Site, method: &Method, path: &str) -> Response<String> {
    let (code, content_type, body) = match path {
        _ if ![Method::GET, Method::HEAD].contains(method) => {
            (StatusCode::METHOD_NOT_ALLOWED, PLAIN, "this port is read-only\n".into())
        }
        // That the event loop answers is all that this says. A sick GPU is no reason to restart us.
        "/healthz" => (StatusCode::OK, PLAIN, "ok\n".into()),
        "/readyz" => match site.readiness() {
            (true, body) => (StatusCode::OK, PLAIN, body),
            (false, body) => (StatusCode::SERVICE_UNAVAILABLE, PLAIN, body),
        },
        "/metrics" => (StatusCode::OK, OPEN_METRICS, site.metrics().encode()),
        _ => (StatusCode::NOT_FOUND, PLAIN, "try /healthz, /readyz or /metrics\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
