//! The read-only port: `/healthz`, `/readyz` and `/metrics`.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use super::socket::ACCEPT_PAUSE;
use super::{Node, metrics, status};
use crate::health::Verdict;
use crate::text;

const MAX_CLIENTS: usize = 64;
const CLIENT_PATIENCE: Duration = Duration::from_secs(10);
const MAX_REQUEST_BYTES: usize = 16 * 1024;
const PLAIN: &str = "text/plain; charset=utf-8";

pub fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        tracing::info!("listening on http://{}", listener.local_addr()?);
        TcpListener::from_std(listener)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}

pub async fn serve(listener: TcpListener, node: Node) {
    let mut clients: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        // The oldest gives way, so that idle connections cannot starve a liveness probe.
        clients.retain(|client| !client.is_finished());
        for oldest in clients.drain(..clients.len().saturating_sub(MAX_CLIENTS)) {
            oldest.abort();
        }
        let node = node.clone();
        clients.push_back(tokio::spawn(async move {
            let service = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(respond(
                    &node,
                    request.method(),
                    request.uri().path(),
                )))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .max_buf_size(MAX_REQUEST_BYTES)
                .serve_connection(TokioIo::new(stream), service);
            drop(timeout(CLIENT_PATIENCE, connection).await);
        }));
    }
}

fn respond(node: &Node, method: &Method, path: &str) -> Response<String> {
    let (code, content_type, body) = match path {
        _ if ![Method::GET, Method::HEAD].contains(method) => {
            (StatusCode::METHOD_NOT_ALLOWED, PLAIN, "this port is read-only\n".into())
        }
        // That the event loop answers is all that this says. A sick GPU is no reason to restart us.
        "/healthz" => (StatusCode::OK, PLAIN, "ok\n".into()),
        "/readyz" => readiness(node),
        "/metrics" => (StatusCode::OK, metrics::CONTENT_TYPE, metrics::encode(node)),
        _ => (StatusCode::NOT_FOUND, PLAIN, "try /healthz, /readyz or /metrics\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

fn readiness(node: &Node) -> (StatusCode, &'static str, String) {
    let health = node.health();
    let code = if health.verdict == Verdict::Ready {
        StatusCode::OK
    } else {
        StatusCode::SERVICE_UNAVAILABLE
    };
    let findings = health.findings.iter().map(|it| format!("{} {} {it}", it.severity, it.check));
    let lines = [status::headline(&health)].into_iter().chain(findings);
    (code, PLAIN, lines.map(|line| text::printable(&line) + "\n").collect())
}
