//! What the server of `agent fleet ui` refuses.

use nix::sys::signal::Signal;
use rig::{Cluster, Machine, assert_mentions, http_with_host};

use super::setup::{Ui, let_viewer_read};

fn ask(ui: &Ui, request: &str, host: &str) -> String {
    http_with_host(&ui.address, request, host)
}

#[test]
fn it_listens_only_on_loopback() {
    for address in ["0.0.0.0:0", ":0", "[::]:0", "192.0.2.1:0"] {
        let refused = Machine::new().run(&format!("fleet ui --kubeconfig=none --listen={address}"));
        assert_mentions(&refused.exited(64).stderr, &["only on loopback"]);
    }
}

#[test]
fn it_answers_only_reads_that_name_loopback() {
    let Some(cluster) = Cluster::start() else { return };
    let_viewer_read(&cluster);
    let ui = Ui::start(&cluster, "viewer");
    let own = ui.address.as_str();
    for (request, host, code) in [
        ("GET /", own, 200),
        ("HEAD /", "localhost:1", 200),
        ("GET /page.js", "[::1]:1", 200),
        ("GET /", "fleet.example", 403),
        ("GET /page.js", "localhost.example", 403),
        ("GET /nowhere", "127.0.0.1.example", 403),
        ("GET /", "fleet.example@localhost", 403),
        ("GET /", "", 403),
        ("POST /", own, 405),
        ("DELETE /nowhere", own, 405),
        ("GET /?cause=bored", own, 400),
        ("GET /nodes/%3Cb%3E", own, 404),
        ("GET /rollouts/none", own, 404),
    ] {
        let response = ask(&ui, request, host);
        assert!(response.starts_with(&format!("HTTP/1.1 {code}")), "{request}, {host}: {response}");
        assert_mentions(&response, &["content-security-policy: default-src 'none';", "nosniff"]);
        assert!(!response.contains("<b>") && !response.contains("unsafe-"), "{response}");
    }
    let taken = cluster.fleet(&format!("ui --listen={own}"));
    assert_mentions(&taken.stderr, &["cannot listen on", "--listen"]);
    ui.process.end_with(Signal::SIGINT).exited(0);
}
