//! The paths, and the checks and headers that every request gets.

use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, HOST, IF_NONE_MATCH,
    REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use nodekeeper_cluster::loopback::is_loopback;

use super::filter::Filter;
use super::live::{Live, Shared};
use super::pages::{self, Page};

/// Only our own script and style sheet: nothing inline, nothing from elsewhere, and no frame.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

const ASSETS: [(&str, &str, &str); 3] = [
    ("/page.css", "text/css; charset=utf-8", include_str!("assets/page.css")),
    ("/page.js", "text/javascript; charset=utf-8", include_str!("assets/page.js")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub fn all(shared: Shared) -> Router {
    let mut router = Router::new()
        .route("/", get(overview))
        .route("/rollouts/{name}", get(rollout))
        .route("/nodes/{name}", get(node));
    for (path, content_type, body) in ASSETS {
        router = router.route(path, get(async move || ([(CONTENT_TYPE, content_type)], body)));
    }
    router.fallback(unknown).layer(middleware::from_fn(guard)).with_state(shared)
}

async fn guard(request: Request, next: Next) -> Response {
    let mut response = if !request.headers().get(HOST).is_some_and(names_loopback) {
        (StatusCode::FORBIDDEN, "this page answers only to localhost or a loopback address\n")
            .into_response()
    } else if ![Method::GET, Method::HEAD].contains(request.method()) {
        (StatusCode::METHOD_NOT_ALLOWED, [(ALLOW, "GET, HEAD")], "this page is read-only\n")
            .into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        (CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Any site can point a name of its own at 127.0.0.1, and a browser would then let it read this
/// page. The port is not compared, since a tunnel may have another.
fn names_loopback(host: &HeaderValue) -> bool {
    let Ok(authority) = Authority::try_from(host.as_bytes()) else { return false };
    !authority.as_str().contains('@') && is_loopback(authority.host())
}

async fn overview(
    State(shared): State<Shared>,
    Query(filter): Query<Filter>,
    headers: HeaderMap,
) -> Response {
    respond(&shared.lock(), &headers, |live| Ok(pages::overview::page(live, &filter)))
}

async fn rollout(
    State(shared): State<Shared>,
    Path(name): Path<String>,
    Query(filter): Query<Filter>,
    headers: HeaderMap,
) -> Response {
    respond(&shared.lock(), &headers, |live| pages::rollout::page(live, &name, &filter))
}

async fn node(
    State(shared): State<Shared>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Response {
    respond(&shared.lock(), &headers, |live| pages::node::page(live, &name))
}

async fn unknown(State(shared): State<Shared>, headers: HeaderMap) -> Response {
    respond(&shared.lock(), &headers, |_| Err("There is no such page.".to_owned()))
}

/// A tab asks twice a second, and gets a page only if its version is old. `page` fails with the
/// sentence that says what is missing.
fn respond(
    live: &Live,
    headers: &HeaderMap,
    page: impl FnOnce(&Live) -> Result<Page, String>,
) -> Response {
    let tag = format!("\"{}\"", live.version);
    if headers.get(IF_NONE_MATCH).is_some_and(|known| *known == tag) {
        return (StatusCode::NOT_MODIFIED, [(ETAG, tag)]).into_response();
    }
    let (status, page) = match page(live) {
        Ok(page) => (StatusCode::OK, page),
        Err(missing) => (StatusCode::NOT_FOUND, Page::missing(&missing)),
    };
    (status, [(ETAG, tag)], Html(page.in_frame(live).into_string())).into_response()
}
