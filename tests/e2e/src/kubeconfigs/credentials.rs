//! Tokens, certificates, exec plugins and OIDC.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;

use rig::{Cluster, Process, assert_mentions, built, free_port, needs_mounts, wait_until};
use serde_json::{Value, json};

use super::servers::{Server, respond};
use super::{admin_token, assert_both_fail, assert_both_work, configure, fleet, kubectl};

/// JWTs whose only claim is an expiry: in 1970, and in 2100.
const EXPIRED: &str = "e30.eyJleHAiOjF9.c2ln";
const FRESH: &str = "e30.eyJleHAiOjQxMDI0NDQ4MDB9.c2ln";

fn log_in(cluster: &Cluster, user: Value) {
    configure(cluster, json!({}), Some(user));
}

/// A user whose plugin runs `script`, in the workstation's folder.
fn plugin(script: &str) -> Value {
    json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "IfAvailable",
        "command": "sh", "args": ["-c", script],
        "env": [{"name": "ANSWER", "value": "answer"}], "provideClusterInfo": true,
    }})
}

#[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
fn set_answer(cluster: &Cluster, status: Value) {
    let answer = json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
    cluster.workstation.write("answer", answer.to_string());
}

#[test]
fn tokens_and_certificates_are_read_as_kubectl_reads_them() {
    let Some(cluster) = Cluster::start() else { return };
    cluster.restart_api_server_with("--client-ca-file=ca.crt");
    let (machine, token) = (&cluster.workstation, admin_token(&cluster));
    machine.write("home/.kube/token", format!("{token}\r\n"));
    // These are the usual commands, and make a version 1 certificate.
    let script = r#"openssl req -new -newkey rsa:2048 -nodes -keyout me.key -subj /CN=me/O=system:masters |
        openssl x509 -req -CA "$0/ca.crt" -CAkey "$0/ca.key" -set_serial 1 -out me.crt; base64 me.key"#;
    let made = Process::start(machine.program("sh").args(["-ec", script]).arg(cluster.path("")));
    let key_data = made.finish().exited(0).stdout;
    set_answer(
        &cluster,
        json!({"clientCertificateData": machine.read("me.crt"), "clientKeyData": machine.read("me.key")}),
    );
    let mut token_and_plugin = plugin("false");
    token_and_plugin["token"] = json!(token);
    for user in [
        json!({"tokenFile": "token"}),
        json!({"tokenFile": "token", "token": "stale"}),
        json!({"tokenFile": "absent", "token": token}),
        json!({"client-certificate": "../../me.crt", "client-key": "../../me.key", "token": ""}),
        json!({"client-certificate": "../../me.crt", "client-key-data": key_data}),
        plugin("cat $ANSWER"),
        token_and_plugin,
    ] {
        log_in(&cluster, user);
        assert_both_work(&cluster, &[]);
    }

    // A controller takes up a certificate that is replaced while it runs.
    let self_signed = "req -x509 -key me.key -subj /CN=stranger -out current.crt";
    Process::start(machine.program("openssl").args(self_signed.split(' '))).finish().exited(0);
    log_in(
        &cluster,
        json!({"client-certificate": "../../current.crt", "client-key": "../../me.key"}),
    );
    let controller = machine.start("controller --kubeconfig=home/.kube/config");
    wait_until("the refusal", || controller.stderr().contains("Unauthorized"));
    machine.write("current.crt", machine.read("me.crt"));
    wait_until("the controller to lead", || controller.stderr().contains("leading"));

    log_in(&cluster, json!({"tokenFile": "absent"}));
    assert_both_fail(&cluster, &[], &["cannot read", ".kube/absent"]);
    log_in(&cluster, json!({"token": token, "as": "nobody"}));
    assert_both_fail(&cluster, &[], &["nobody", "forbidden"]);
}

#[test]
fn a_plugin_runs_once_is_told_what_kubectl_tells_it_and_runs_again_when_its_token_is_refused() {
    let Some(cluster) = Cluster::start() else { return };
    let (machine, token) = (&cluster.workstation, admin_token(&cluster));
    let calls =
        || -> Vec<Value> { machine.read("calls").lines().flat_map(serde_json::from_str).collect() };
    log_in(&cluster, plugin(r#"printf '%s\n' "$KUBERNETES_EXEC_INFO" >> calls; cat $ANSWER"#));
    set_answer(&cluster, json!({"token": token, "expirationTimestamp": "2100-01-01T00:00:00Z"}));
    assert_both_work(&cluster, &[]);
    let [mut theirs, ours] = calls().try_into().unwrap();
    theirs["spec"]["cluster"].as_object_mut().unwrap().retain(|_, value| !value.is_null());
    assert_eq!(ours, theirs);

    set_answer(&cluster, json!({"token": token, "expirationTimestamp": "2000-01-01T00:00:00Z"}));
    assert_both_work(&cluster, &[]);
    assert!(calls().len() > 4, "an expired token is not kept");

    // The token has no expiry, so only a refusal can make the controller ask for another.
    set_answer(&cluster, json!({"token": "revoked"}));
    let controller = machine.start("controller --kubeconfig=home/.kube/config");
    wait_until("the refusal", || controller.stderr().contains("Unauthorized"));
    set_answer(&cluster, json!({"token": token}));
    wait_until("the controller to lead", || controller.stderr().contains("leading"));
    drop(controller);

    log_in(&cluster, plugin("echo your session has ended >&2; exit 3"));
    assert_both_fail(&cluster, &[], &["your session has ended", "plugin sh failed"]);
    let mut missing = plugin("");
    missing["exec"]["command"] = json!("absent-plugin");
    missing["exec"]["installHint"] = json!("Install it from the portal.");
    log_in(&cluster, missing);
    assert_both_fail(&cluster, &[], &["absent-plugin", "Install it from the portal."]);
}

#[test]
fn an_expired_oidc_token_is_refreshed_and_kubectl_can_still_log_in_afterwards() {
    let Some(cluster) = Cluster::start() else { return };
    let mut tokens = File::options().append(true).open(cluster.path("tokens.csv")).unwrap();
    writeln!(tokens, "{FRESH},me,me,system:masters").unwrap();
    cluster.restart_api_server_with("");

    let (machine, endpoint) = (&cluster.workstation, Server::token_endpoint(FRESH));
    let mut discovery = Vec::new();
    let document = json!({"token_endpoint": format!("http://{}/token", endpoint.address)});
    respond(&mut discovery, "200 OK", &document.to_string()).unwrap();
    machine.write(".well-known/openid-configuration", discovery);
    let issuer = format!("127.0.0.1:{}", free_port());
    let mut serve = machine.program("openssl");
    serve.args(["s_server", "-HTTP", "-accept", &issuer, "-cert"]).arg(cluster.path("api.crt"));
    let _issuer = Process::start(serve.arg("-key").arg(cluster.path("api.key")));
    wait_until("the issuer", || TcpStream::connect(&issuer).is_ok());

    let settings = json!({
        "idp-issuer-url": format!("https://{issuer}"), "idp-certificate-authority": cluster.path("ca.crt"),
        "client-id": "cli", "id-token": EXPIRED, "refresh-token": "refresh-0",
    });
    let user = json!({"auth-provider": {"name": "oidc", "config": settings}});
    log_in(&cluster, user.clone());
    let path = machine.path("home/.kube/config");
    let view = || {
        let mut command = machine.program("kubectl");
        Process::start(command.args(["config", "view", "--raw"])).finish().exited(0).stdout
    };
    let before = view();
    fleet(&cluster, &[]).exited(0);
    assert_eq!(view(), before.replace(EXPIRED, FRESH).replace("refresh-0", "refresh-1"));
    assert!(endpoint.was_used());
    assert_both_work(&cluster, &[]);
    assert!(!endpoint.was_used());

    for client in [kubectl, fleet] {
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(FRESH, EXPIRED)).unwrap();
        client(&cluster, &[]).exited(0);
    }
    assert_mentions(&view(), &["refresh-3"]);

    log_in(&cluster, user);
    assert_both_fail(&cluster, &[], &["cannot be refreshed; log in again", "400"]);
}

#[test]
fn a_pod_uses_its_service_account_and_follows_a_replaced_token() {
    let Some(cluster) = Cluster::start().filter(|_| needs_mounts()) else { return };
    let machine = &cluster.workstation;
    let folder = "run/secrets/kubernetes.io/serviceaccount";
    machine.write(&format!("{folder}/ca.crt"), fs::read(cluster.path("ca.crt")).unwrap());
    machine.write(&format!("{folder}/namespace"), "default");
    machine.write(&format!("{folder}/token"), "expired");
    let in_pod = |arguments: &str| {
        let mut command = machine.program("unshare");
        let script = format!(r#"mount --bind run /var/run; exec "$0" {arguments}"#);
        command.args(["--mount", "sh", "-ec", &script]).arg(built("agent"));
        command.env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
        command.env("KUBERNETES_SERVICE_PORT", cluster.api_port.to_string());
        Process::start(&mut command)
    };
    let controller = in_pod("controller");
    wait_until("the refusal", || controller.stderr().contains("Unauthorized"));
    machine.write(&format!("{folder}/token"), admin_token(&cluster));
    wait_until("the controller to lead", || controller.stderr().contains("leading"));
    in_pod("fleet slots").finish().exited(0);
}
