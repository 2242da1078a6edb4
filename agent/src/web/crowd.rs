//! A bounded number of clients, of which the oldest gives way to a new one.
//!
//! Refusing the new one instead would let idle connections keep everybody else out.

use std::collections::VecDeque;

use tokio::task::{JoinHandle, yield_now};

const MAX_CLIENTS: usize = 64;

#[derive(Default)]
pub struct Crowd(VecDeque<JoinHandle<()>>);

impl Crowd {
    pub async fn admit(&mut self, client: impl Future<Output = ()> + Send + 'static) {
        self.0.retain(|client| !client.is_finished());
        for oldest in self.0.drain(..self.0.len().saturating_sub(MAX_CLIENTS)) {
            oldest.abort();
        }
        self.0.push_back(tokio::spawn(client));
        // In a burst, a request that has already come is served before it can become the oldest.
        yield_now().await;
    }
}
