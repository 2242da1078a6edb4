//! `agent fleet ui`

use std::net::SocketAddr;
use std::path::Path;

use anyhow::Context;
use kube::Client;
use tokio::net::TcpListener;

use super::status;
use crate::cli::logging;
use crate::daemon::signals::Signals;
use crate::web::address::Address;
use crate::web::fleet;

#[derive(clap::Args)]
pub struct Arguments {
    /// A loopback address. With port 0, any free port is taken
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:9849", value_parser = loopback)]
    listen: SocketAddr,
}

fn loopback(text: &str) -> Result<SocketAddr, String> {
    let Address(address) = text.to_owned().try_into()?;
    if address.ip().is_loopback() {
        Ok(address)
    } else {
        Err("the page has no login, so it listens only on loopback, such as 127.0.0.1:9849; \
             reach it from another machine with `ssh -L`"
            .to_owned())
    }
}

/// `context` is the one in use. Each command on the page names it, since the kubeconfig's current
/// context may be changed while the page is open.
pub async fn main(
    client: &Client,
    Arguments { listen }: &Arguments,
    kubeconfig: Option<&Path>,
    context: Option<&str>,
) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    let listener = (TcpListener::bind(listen).await)
        .with_context(|| format!("cannot listen on {listen}; choose another port with --listen"))?;
    logging::to_stderr();
    let commands = status::commands(kubeconfig, context);
    tokio::select! {
        failure = fleet::serve(listener, client, context.unwrap_or("fleet"), commands) => failure,
        _ = signals.received() => Ok(()),
    }
}
