//! Proxies, and a server that answers with `Retry-After`.

use std::time::Instant;

use rig::Cluster;
use serde_json::json;

use super::servers::{PROXY_LOGIN, Server};
use super::{CLIENTS, Environment, assert_both_fail, configure, fleet, kubectl};

#[track_caller]
fn assert_route(cluster: &Cluster, environment: Environment, proxy: &Server, is_proxied: bool) {
    for client in CLIENTS {
        client(cluster, environment).exited(0);
        assert_eq!(proxy.was_used(), is_proxied, "{environment:?}");
    }
}

#[test]
fn a_proxy_is_used_exactly_when_kubectl_uses_it() {
    let Some(cluster) = Cluster::start() else { return };
    let port = cluster.api_port;
    let proxy = Server::http_proxy(port);
    let bare = format!("{PROXY_LOGIN}@{}", proxy.address);
    let url = format!("http://{bare}");
    configure(&cluster, json!({}), None);
    assert_route(&cluster, &[("HTTPS_PROXY", &url)], &proxy, false);
    assert_route(&cluster, &[("HTTPS_PROXY", "not a URL")], &proxy, false);

    // This address reaches loopback too, but is not exempt from proxies as 127.0.0.1 is.
    let server =
        json!({"server": format!("https://0.0.0.0:{port}"), "tls-server-name": "127.0.0.1"});
    configure(&cluster, server, None);
    assert_route(&cluster, &[("HTTPS_PROXY", ""), ("https_proxy", &bare)], &proxy, true);
    assert_route(&cluster, &[("HTTPS_PROXY", &format!("{bare}/"))], &proxy, true);
    assert_route(&cluster, &[("HTTP_PROXY", &url), ("ALL_PROXY", &url)], &proxy, false);
    for (no_proxy, is_proxied) in [
        ("", true),
        ("localhost,.svc,10.0.0.0/8,", true),
        ("0.0.0.0:1", true),
        (&format!("0.0.0.0:{port}"), false),
        (".svc, 0.0.0.0/8,", false),
        ("*", false),
    ] {
        assert_route(
            &cluster,
            &[("HTTPS_PROXY", &url), ("NO_PROXY", no_proxy)],
            &proxy,
            is_proxied,
        );
    }
    assert_both_fail(&cluster, &[("HTTPS_PROXY", &proxy.address)], &["proxy"]);

    let (open, closed) = (Server::socks_proxy(port, false), Server::socks_proxy(port, true));
    for (url, proxy) in [
        (url, &proxy),
        (format!("socks5://{}", open.address), &open),
        (format!("socks5://{PROXY_LOGIN}@{}", closed.address), &closed),
    ] {
        configure(&cluster, json!({"proxy-url": url}), None);
        assert_route(&cluster, &[("NO_PROXY", "*")], proxy, true);
    }

    // An agent's watch and writes take the same way.
    let host = cluster.host("a");
    let kubeconfig = cluster.workstation.path("home/.kube/config");
    host.configure(json!({"kubernetes": {"kubeconfig": kubeconfig}}));
    cluster.enrol(host);
    assert!(closed.was_used());
}

#[test]
fn retry_after_is_waited_out_even_past_the_deadline_of_a_call() {
    let Some(cluster) = Cluster::start() else { return };
    let (throttled, restarting) = ("429 Too Many Requests", "503 Service Unavailable");
    let after = |status, seconds, client: fn(&Cluster, Environment) -> rig::Finished| {
        let front = Server::busy_once(cluster.path("proxy.sock"), status, seconds);
        configure(&cluster, json!({"server": front.address}), None);
        let start = Instant::now();
        client(&cluster, &[]).exited(0);
        assert!(start.elapsed().as_secs() >= seconds);
    };
    after(throttled, 1, kubectl);
    after(restarting, 1, kubectl);
    after(restarting, 1, fleet);
    after(throttled, 10, fleet);
}
