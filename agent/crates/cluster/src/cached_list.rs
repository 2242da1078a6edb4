//! Lists the whole cluster as fast as it can be, for a view on which no write depends.
//!
//! [`Objects::list`] asks for the latest version, a page at a time. For that a server may decode every
//! object from etcd, which takes three times as long as an answer from its cache. The cache can lag,
//! normally by milliseconds, and it does not page, so its answer is asked for compressed.

use std::fmt::Display;
use std::io::Write;

use flate2::write::GzDecoder;
use futures_util::future::try_join_all;
use http::HeaderValue;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING};
use http_body_util::BodyExt;
use kube::Client;
use kube::api::ListParams;
use kube::client::Body;
use kube::core::{ObjectList, Request};
use tokio::task::spawn_blocking;

use crate::cache::Objects;
use crate::client::{self, Error, call};
use crate::clock;
use crate::kind::Kind;
use crate::object::Object;

pub async fn list(client: &Client) -> Result<Objects, Error> {
    let kinds = Kind::ALL.into_iter().filter(|kind| *kind != Kind::Ledger);
    let lists = kinds.map(|kind| async move {
        match cached(client, kind).await {
            Err(error) if kind.is_optional() && error.is_denied() => Ok((kind, Vec::new())),
            listed => listed.map(|list| (kind, list)),
        }
    });
    let mut lists = try_join_all(lists).await?;
    // The ledger is listed last, so that it has every grant that another object refers to.
    lists.push((Kind::Ledger, latest(client, Kind::Ledger).await?));

    let mut objects = Objects::default();
    for (kind, list) in lists {
        for object in list {
            objects.insert(kind, object);
        }
    }
    objects.fleet.now = clock::now();
    objects.fleet.adopt_recorded_settings();
    Ok(objects)
}

async fn latest(client: &Client, kind: Kind) -> Result<Vec<Object>, Error> {
    client::list(&kind.api(client), kind.fields(), Some).await
}

async fn cached(client: &Client, kind: Kind) -> Result<Vec<Object>, Error> {
    let params = ListParams::default().fields(kind.fields()).match_any();
    let request = Request::new(kind.api(client).resource_url()).list(&params);
    let mut request = request.map_err(kube::Error::BuildRequest)?.map(Body::from);
    request.headers_mut().insert(ACCEPT_ENCODING, HeaderValue::from_static("gzip"));
    let (head, mut body) = call(client.send(request)).await?.into_parts();
    if !head.status.is_success() {
        // A server whose cache is still filling answers only a paged list. Any other refusal comes again.
        return latest(client, kind).await;
    }
    let unreadable = |error: &dyn Display| {
        Error::Unreadable(format!("the list of {}: {error}", kind.resource().plural))
    };
    let is_compressed = head.headers.get(CONTENT_ENCODING).is_some_and(|name| name == "gzip");
    // Each part is inflated as it comes, while the server is still encoding the next.
    let mut json = Vec::new();
    let mut sink: Box<dyn Write + Send> =
        if is_compressed { Box::new(GzDecoder::new(&mut json)) } else { Box::new(&mut json) };
    // The deadline is for each part, so that a slow link is not taken for a dead one.
    while let Some(frame) = call(async { body.frame().await.transpose() }).await? {
        let part = frame.data_ref().map_or(&[][..], |data| data);
        sink.write_all(part).and_then(|()| sink.flush()).map_err(|error| unreadable(&error))?;
    }
    drop(sink);
    let parsed = spawn_blocking(move || serde_json::from_slice::<ObjectList<Object>>(&json)).await;
    Ok(parsed.map_err(|error| unreadable(&error))?.map_err(|error| unreadable(&error))?.items)
}
