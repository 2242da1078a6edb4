//! Whether the host in a URL is this machine.

use std::net::IpAddr;

/// No name is resolved, so only `localhost` and a loopback address count.
pub fn is_loopback(host: &str) -> bool {
    let host = host.trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}
