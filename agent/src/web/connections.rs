//! The connection limit of the HTTP port and of the local socket.
//!
//! At the limit, the oldest connection is closed to make room. Refusing the new one instead would
//! let idle connections keep every other client out.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::task::{JoinHandle, yield_now};

/// The pause after a failed accept, as when file descriptors run out.
pub const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
const MAX_CONNECTIONS: usize = 64;

/// The task of each open connection, oldest first.
#[derive(Default)]
pub struct Connections(VecDeque<JoinHandle<()>>);

impl Connections {
    pub async fn spawn(&mut self, client: impl Future<Output = ()> + Send + 'static) {
        self.0.retain(|client| !client.is_finished());
        self.0.push_back(tokio::spawn(client));
        for oldest in self.0.drain(..self.0.len().saturating_sub(MAX_CONNECTIONS)) {
            oldest.abort();
        }
        // Let the new task run, so that in a burst a complete request is served before it is evicted.
        yield_now().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_first_client_over_the_limit_displaces_the_oldest() {
        let mut connections = Connections::default();
        for _ in 0..MAX_CONNECTIONS {
            connections.spawn(std::future::pending()).await;
        }
        let second_oldest = connections.0[1].id();
        connections.spawn(std::future::pending()).await;
        assert_eq!(connections.0.len(), MAX_CONNECTIONS);
        assert_eq!(connections.0[0].id(), second_oldest);
    }
}
