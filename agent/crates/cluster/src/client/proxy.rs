//! Which proxy leads to a server, by the rules of Go's HTTP library, which kubectl follows.

use std::env;
use std::net::IpAddr;

use anyhow::Context;
use http::Uri;
use ipnet::IpNet;

use crate::loopback::is_loopback;

/// The kubeconfig's `proxy-url` if it has one, whatever `NO_PROXY` says, or else the environment's.
pub fn choose(proxy_url: Option<String>, server: &Uri) -> anyhow::Result<Option<Uri>> {
    let variable = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()];
        spellings.into_iter().flat_map(env::var).find(|value| !value.is_empty())
    };
    let from_environment = || {
        let proxy = variable(if is_plain(server) { "HTTP_PROXY" } else { "HTTPS_PROXY" })?;
        (!is_exempt(server, &variable("NO_PROXY").unwrap_or_default())).then_some(proxy)
    };
    let Some(proxy) = proxy_url.or_else(from_environment) else { return Ok(None) };
    let url = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // The message leaves the URL out, since it may hold a password.
    Ok(Some(url.parse().context("the proxy's URL is not valid")?))
}

fn is_plain(server: &Uri) -> bool {
    server.scheme_str() == Some("http")
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let address = host.parse::<IpAddr>().ok();
    let port = server.port_u16().unwrap_or(if is_plain(server) { 80 } else { 443 });
    let matches = |entry: &str| {
        if let Ok(network) = entry.parse::<IpNet>() {
            return address.is_some_and(|address| network.contains(&address));
        }
        let is_bare_address = entry.parse::<IpAddr>().is_ok();
        let name = match entry.rsplit_once(':') {
            Some((name, only)) if !is_bare_address && only.parse() == Ok(port) => name,
            _ => entry,
        };
        if address.is_some() {
            return name.trim_matches(['[', ']']).parse().ok() == address;
        }
        // A leading dot means the subdomains alone.
        match name.strip_prefix("*.").or_else(|| name.strip_prefix('.')) {
            Some(domain) => host.ends_with(&format!(".{domain}")),
            None => host == name || host.ends_with(&format!(".{name}")),
        }
    };
    let no_proxy = no_proxy.to_lowercase();
    let mut entries = no_proxy.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    is_loopback(&host) || entries.any(|entry| entry == "*" || matches(entry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_exempts_domains_addresses_networks_and_ports() {
        for (server, no_proxy, expected) in [
            ("api.corp.example", "", false),
            ("api.corp.example", "corp.example", true),
            ("api.corp.example", "other, ,.CORP.example,", true),
            ("api.corp.example", "*.example", true),
            ("api.corp.example", "rp.example", false),
            ("corp.example", ".corp.example", false),
            ("corp.example", "corp.example:443", true),
            ("corp.example:6443", "corp.example:443", false),
            ("10.1.2.3:6443", "10.0.0.0/8", true),
            ("10.1.2.3:6443", "10.1.2.3:6443", true),
            ("10.1.2.3:6443", "2.3,11.0.0.0/8", false),
            ("10.1.2.3", "a,*", true),
            ("[fd00::443]", "fd00::443", true),
            ("[fd00::1]:6443", "[fd00::1]:6443", true),
            ("[fd00::1]", "fd00::/8", true),
            ("[::1]", "", true),
            ("localhost:6443", "", true),
        ] {
            let url = format!("https://{server}").parse().unwrap();
            assert_eq!(is_exempt(&url, no_proxy), expected, "{server} with {no_proxy}");
        }
    }
}
