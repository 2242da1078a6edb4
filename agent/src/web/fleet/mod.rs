//! The page of `agent fleet ui`. It shows the planner's views, and decides nothing itself.
//!
//! | File | Owns |
//! |---|---|
//! | `live` | the one copy of the cluster and the one overview that all tabs share |
//! | `routes` | the paths, and which requests are refused |
//! | `filter` | the query of a link: which nodes are shown, and how they are grouped |
//! | `pages` | the HTML, in templates that escape every value |
//! | `assets` | the style sheet, the icon, and the script that keeps a page current |

mod filter;
mod live;
mod pages;
mod routes;

use anyhow::Context;
use kube::Client;
use nodekeeper_cluster::mirror::Feed;
use nodekeeper_core::planner::explain::overview::commands::Commands;
use tokio::net::TcpListener;

use self::live::Shared;

/// Lists the cluster, and then serves until it is cancelled. Only the first list may fail.
pub async fn serve(
    listener: TcpListener,
    client: &Client,
    cluster_name: &str,
    commands: Commands,
) -> anyhow::Result<()> {
    let (shared, mut feed) = (Shared::new(cluster_name, commands), Feed::new(client));
    shared.fill(&mut feed).await.context("cannot read the cluster")?;
    tracing::info!("listening on http://{}", listener.local_addr()?);
    tokio::select! {
        served = axum::serve(listener, routes::all(shared.clone())) => Ok(served?),
        never = shared.follow(&mut feed) => match never {},
    }
}
