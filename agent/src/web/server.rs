//! The HTTP server: binds the port, and routes each request to a [`Site`].

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use super::connections::{ACCEPT_RETRY_DELAY, Connections};
use super::metrics::Metrics;

const BIND_RETRY_DELAY: Duration = Duration::from_secs(2);
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; charset=utf-8";

/// What the port reports on: an agent or a controller.
pub trait Site: Clone + Send + Sync + 'static {
    fn readiness(&self) -> Readiness;

    fn metrics(&self) -> Metrics;
}

/// The answer to `/readyz`.
pub struct Readiness {
    pub is_ready: bool,
    pub body: String,
}

/// Serves `site` in the background. If the port is in use, binding is retried there too: any user
/// can take a port, and that must not keep the daemon from its work.
pub fn spawn(address: SocketAddr, site: impl Site) -> anyhow::Result<()> {
    let listener = match bind(address) {
        Ok(listener) => Some(listener),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            tracing::warn!("cannot listen on {address}: {error}; trying again");
            None
        }
        Err(error) => return Err(error).with_context(|| format!("cannot listen on {address}")),
    };
    tokio::spawn(async move {
        let listener = match listener {
            Some(listener) => listener,
            None => bind_when_free(address).await,
        };
        serve(listener, site).await;
    });
    Ok(())
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    TcpListener::from_std(listener)
}

async fn bind_when_free(address: SocketAddr) -> TcpListener {
    loop {
        sleep(BIND_RETRY_DELAY).await;
        if let Ok(listener) = bind(address) {
            return listener;
        }
    }
}

async fn serve(listener: TcpListener, site: impl Site) {
    let mut connections = Connections::default();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => connections.spawn(serve_client(stream, site.clone())).await,
            Err(_) => sleep(ACCEPT_RETRY_DELAY).await,
        }
    }
}

async fn serve_client(stream: TcpStream, site: impl Site) {
    let service = service_fn(|request| {
        let response = respond(&site, request.method(), request.uri().path());
        std::future::ready(Ok::<_, Infallible>(response))
    });
    let connection = http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(MAX_REQUEST_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    drop(timeout(CLIENT_TIMEOUT, connection).await);
}

fn respond(site: &impl Site, method: &Method, path: &str) -> Response<String> {
    let (code, content_type, body) = match path {
        _ if ![Method::GET, Method::HEAD].contains(method) => {
            (StatusCode::METHOD_NOT_ALLOWED, PLAIN, "this port is read-only\n".into())
        }
        // Liveness only says that the event loop runs. A faulty GPU is no reason to restart the agent.
        "/healthz" => (StatusCode::OK, PLAIN, "ok\n".into()),
        "/readyz" => match site.readiness() {
            Readiness { is_ready: true, body } => (StatusCode::OK, PLAIN, body),
            Readiness { is_ready: false, body } => (StatusCode::SERVICE_UNAVAILABLE, PLAIN, body),
        },
        "/metrics" => (StatusCode::OK, OPEN_METRICS, site.metrics().encode()),
        _ => (StatusCode::NOT_FOUND, PLAIN, "try /healthz, /readyz or /metrics\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
