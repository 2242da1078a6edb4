//! Registries that are busy, down or strict about logins, and images that other tools pushed.

use std::time::Duration;

use rig::{
    Cluster, Gateway, Machine, Process, Registry, Reply, Request, assert_has, assert_mentions,
    wait_until,
};
use serde_json::{Value, json};

use super::{failure, sourced, take_trace, write_native};

/// `ali:sesame`, in base64.
const LOGIN: &str = "YWxpOnNlc2FtZQ==";

/// A registry with the image `p:1`, a gateway before it, and a machine that pulls through that.
fn with_gateway() -> Option<(Registry, Gateway, Machine)> {
    let registry = Registry::start()?;
    let (gateway, machine) = (Gateway::before(&registry), Machine::new());
    write_native(&machine, "p", "one", json!({}));
    registry.push("1", &[&machine.path("p")]);
    gateway.attach(&machine);
    Some((registry, gateway, machine))
}

/// A rule that gives these replies to the first requests whose path has `part`.
fn at_first(part: &'static str, replies: Vec<Reply>) -> impl FnMut(&Request) -> Reply + use<> {
    let mut replies = replies.into_iter();
    move |request| {
        let reply = if request.path.contains(part) { replies.next() } else { None };
        reply.unwrap_or(Reply::Forward)
    }
}

/// The rule of a registry that is open at `/v2/`, and gives `ali` tokens that last for one request.
fn with_tokens(gateway: &Gateway) -> impl FnMut(&Request) -> Reply + use<> {
    let realm = format!("http://{}/token", gateway.address);
    let challenge = format!(r#"www-authenticate: Bearer realm="{realm}",service="site""#);
    let mut token = 0;
    move |request| match (request.path.as_str(), request.header("authorization")) {
        ("/v2/", _) => Reply::Forward,
        ("/token?scope=repository%3Ap%3Apull&service=site", login) if login.ends_with(LOGIN) => {
            Reply::Own(200, String::new(), json!({"access_token": token.to_string()}).to_string())
        }
        (_, shown) if shown == format!("Bearer {token}") => {
            token += 1;
            Reply::Forward
        }
        _ => Reply::status(401, &challenge),
    }
}

fn log_in(machine: &Machine, auths: &Value) {
    machine.write("home/.docker/config.json", json!({"auths": auths}).to_string());
}

#[test]
fn a_rate_limit_is_waited_out_for_as_long_as_the_registry_asks() {
    let Some((_registry, gateway, machine)) = with_gateway() else { return };
    gateway.answer(at_first("manifests", vec![Reply::status(429, "retry-after: 3")]));
    machine.apply(&sourced("1", gateway.source(), json!({}))).exited(0);
    let asked = gateway.requests("manifests");
    assert_eq!(asked.len(), 2);
    assert!(asked[1].at - asked[0].at > Duration::from_secs(3));
    assert_mentions(&machine.run("logs").stdout, &["answered 429 Too Many Requests; waiting"]);
}

#[test]
fn a_layer_outlasts_a_busy_registry_and_goes_on_where_its_transfer_broke() {
    let Some((_registry, gateway, machine)) = with_gateway() else { return };
    let troubles = [
        vec![Reply::status(502, ""), Reply::HangUp],
        vec![Reply::CutShort(40), Reply::CutShort(20)],
    ];
    for (version, replies) in ["1", "2"].into_iter().zip(troubles) {
        gateway.answer(at_first("blobs", replies));
        machine.apply(&sourced(version, gateway.source(), json!({}))).exited(0);
        assert_eq!(take_trace(&machine), "apply one");
    }
    let offset = |request: &Request| {
        request.header("range").trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0)
    };
    let offsets: Vec<u64> = gateway.requests("blobs").iter().map(offset).collect();
    assert_eq!(offsets, [0, offsets[1], offsets[1] + 20]);
}

#[test]
fn a_registry_that_restarts_is_waited_for_and_status_says_so() {
    let Some(mut registry) = Registry::start() else { return };
    let machine = registry.machine();
    write_native(&machine, "p", "one", json!({}));
    registry.push("1", &[&machine.path("p")]);
    registry.stop();
    let _daemon = machine.daemon();
    machine.submit(&sourced("1", registry.source(""), json!({})));
    let waiting = machine.await_waiting("cannot connect to the registry: Connection refused");
    assert_has(&waiting, json!({"waitingCode": "registry", "holdsSlot": false}));
    assert!(waiting["waitingUntil"].is_string());
    registry.resume();
    machine.await_done();
}

#[test]
fn an_outage_that_outlasts_the_timeout_is_named_in_the_failure() {
    let Some((_registry, gateway, machine)) = with_gateway() else { return };
    gateway.answer(|_| Reply::status(503, ""));
    machine.apply(&sourced("1", gateway.source(), json!({"timeout": "4s"}))).exited(1);
    assert_mentions(&failure(&machine), &["timed out after 4s", "answered 503"]);
}

#[test]
fn an_outage_halts_no_rollout_and_why_names_it() {
    let Some((_registry, gateway, machine)) = with_gateway() else { return };
    let Some(cluster) = Cluster::start() else { return };
    let (_controller, host) = (cluster.controller(), cluster.enrol(cluster.host_on("a", machine)));
    gateway.answer(|_| Reply::status(503, ""));
    cluster.create("r", &sourced("1", gateway.source(), json!({"drain": true})), json!({}));
    cluster.await_why("a", &["the registry answered 503"]);
    wait_until("a second try", || gateway.requests("manifests").len() > 1);
    assert!(cluster.holders().is_empty());
    gateway.answer(|_| Reply::Forward);
    cluster.await_complete("r");
    assert_eq!(take_trace(&host), "apply one");
}

#[test]
fn a_challenge_is_answered_whenever_it_comes_and_a_busy_token_server_is_named() {
    let Some((_registry, gateway, machine)) = with_gateway() else { return };
    gateway.answer(with_tokens(&gateway));
    machine.apply(&sourced("1", gateway.source(), json!({}))).exited(1);
    assert_mentions(&failure(&machine), &["token server answered 401 Unauthorized"]);

    log_in(&machine, &json!({&gateway.address: {"auth": LOGIN}}));
    let (mut busy, mut usual) =
        (at_first("token", vec![Reply::status(503, "")]), with_tokens(&gateway));
    gateway.answer(move |request| match busy(request) {
        Reply::Forward => usual(request),
        reply => reply,
    });
    machine.apply(&sourced("2", gateway.source(), json!({}))).exited(0);
    assert_mentions(&machine.run("logs").stdout, &["token server answered 503"]);
    assert_eq!(gateway.requests("token").len(), 3, "the layer needs a token of its own");
}

#[test]
fn a_server_that_a_layer_is_redirected_to_gets_no_credentials() {
    let Some((registry, gateway, machine)) = with_gateway() else { return };
    let storage = Gateway::before(&registry);
    let location = format!("location: http://{}", storage.address);
    gateway.answer(move |request| match request.header("authorization") {
        _ if request.path == "/v2/" => Reply::Forward,
        "" => Reply::status(401, r#"www-authenticate: Basic realm="site""#),
        _ if request.path.contains("blobs") => {
            Reply::status(307, &format!("{location}{}", request.path))
        }
        _ => Reply::Forward,
    });
    log_in(&machine, &json!({&gateway.address: {"auth": LOGIN}}));
    machine.apply(&sourced("1", gateway.source(), json!({}))).exited(0);

    storage.answer(with_tokens(&storage));
    machine.apply(&sourced("2", gateway.source(), json!({}))).exited(1);
    assert_mentions(
        &failure(&machine),
        &["127.0.0.1, to which the registry redirects, answered 401"],
    );
    let asked = storage.requests("");
    assert_eq!((asked.len(), asked[0].header("authorization")), (1, ""));
}

#[test]
fn a_manifest_that_is_not_the_pinned_one_is_refused() {
    let Some((registry, gateway, machine)) = with_gateway() else { return };
    let pinned = registry.push("1", &[&machine.path("p")]);
    let other = json!({"schemaVersion": 2, "layers": pinned["layers"]}).to_string();
    gateway.answer(at_first("manifests", vec![Reply::Own(200, String::new(), other)]));
    let image = format!("{}/p@{}", gateway.address, pinned["digest"].as_str().unwrap());
    machine.apply(&sourced("1", json!({"image": image}), json!({}))).exited(1);
    assert_mentions(&failure(&machine), &["the manifest is corrupt"]);
}

#[test]
fn a_pull_secret_is_read_as_the_kubelet_reads_it() {
    let Some(mut registry) = Registry::start() else { return };
    let machine = Machine::new();
    write_native(&machine, "p", "one", json!({}));
    registry.push("1", &[&machine.path("p")]);
    let sources = json!({"caFile": registry.lock(), "authFile": "secret"});
    machine.configure(json!({"maintenance": {"sources": sources}}));
    let address = &registry.address;
    let glob = address.replacen("127", "*", 1);
    let (right, expired) = (json!({"auth": LOGIN}), json!({"username": "ali", "password": "old"}));
    for (version, secret, exit_code) in [
        ("1", json!({"auths": {&glob: right}}), 0),
        ("2", json!({"auths": {"*.0.0.1": right, address.replacen("127.0", "*", 1): right}}), 1),
        ("3", json!({"auths": {format!("{address}/p"): expired, &glob: right}}), 0),
        ("4", json!({"auths": {format!("{address}/other"): right}}), 1),
        ("5", json!({address: {"auth": LOGIN.trim_end_matches('='), "username": null}}), 0),
    ] {
        machine.write("secret", secret.to_string());
        machine.apply(&sourced(version, registry.source(":1"), json!({}))).exited(exit_code);
    }
}

#[test]
fn an_index_entry_with_no_platform_is_pulled_and_a_foreign_one_is_refused() {
    let Some(registry) = Registry::start() else { return };
    let machine = registry.machine();
    let [ours, foreign] = ["ours", "foreign"].map(|name| {
        write_native(&machine, name, name, json!({}));
        registry.push(name, &[&machine.path(name)])
    });
    registry.push_index("1", &[("s390x", &foreign), ("", &ours)]);
    let exact = registry.push_index("2", &[("", &foreign), ("amd64", &ours), ("arm64", &ours)]);
    registry.push_index("3", &[("", &exact)]);
    registry.push_index("4", &[("s390x", &foreign)]);
    let apply = |version| machine.apply(&sourced(version, registry.source(""), json!({})));
    for version in ["1", "2", "3"] {
        apply(version).exited(0);
        assert_eq!(take_trace(&machine), "apply ours");
    }
    apply("4").exited(1);
    assert_mentions(&failure(&machine), &["not built for linux/", "has [linux/s390x]"]);
}

#[test]
fn plain_http_needs_no_certificate_authorities() {
    let Some((registry, gateway, machine)) = with_gateway() else { return };
    let apply = |version, source| {
        machine.write_rollout(&sourced(version, source, json!({})));
        let mut apply = machine.agent("apply -f rollout.yaml");
        Process::start(apply.env("SSL_CERT_FILE", "/dev/null").env("SSL_CERT_DIR", "/none"))
            .finish()
    };
    apply("1", gateway.source()).exited(0);
    apply("2", registry.source(":1")).exited(1);
    assert_mentions(&failure(&machine), &["cannot load certificate authorities", "caFile"]);
}

#[test]
fn the_files_of_an_oras_artifact_are_pulled_as_files() {
    let Some(registry) = Registry::start() else { return };
    let machine = registry.machine();
    let check = json!({"run": r#"cmp "$NODEKEEPER_PACKAGE_DIR/lib/p.tgz" "$MACHINE/p.tgz""#});
    write_native(&machine, "p", "packed", json!({}));
    write_native(&machine, "loose", "", json!({"stages": {"config": check}}));
    Process::start(machine.program("tar").args(["-czf", "p.tgz", "-C", "p", "."]))
        .finish()
        .exited(0);
    let [manifest, archive] =
        ["loose/package.yaml", "p.tgz"].map(|name| std::fs::read(machine.path(name)).unwrap());
    let loose = [("package.yaml", &*manifest), ("payload", b"loose"), ("lib/p.tgz", &archive)];
    registry.push_files("1", &loose);
    registry.push_files("2", &[("p.tgz", &archive)]);
    registry.push_files("3", &[("firmware.bin", b"firmware")]);
    registry.push_files("4", &[("../package.yaml", &manifest)]);
    let apply = |version| machine.apply(&sourced(version, registry.source(""), json!({})));
    apply("1").exited(0);
    apply("2").exited(0);
    assert_eq!(take_trace(&machine), "apply loose, apply packed");
    for (version, cause) in [("3", "has no package.yaml"), ("4", "`..`")] {
        apply(version).exited(1);
        assert_mentions(&failure(&machine), &[cause]);
    }
}
