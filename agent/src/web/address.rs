//! The value of `listen` in the config, and of `--listen`.

use std::net::SocketAddr;

/// An address and a port. `:9847` listens on every address.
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
