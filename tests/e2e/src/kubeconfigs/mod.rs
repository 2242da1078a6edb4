//! Whatever kubeconfig works for the real kubectl works for us. Each case is run by both.

mod credentials;
mod routes;
mod servers;

use std::fs;

use rig::{Cluster, Finished, Machine, Process, assert_mentions, merge};
use serde_json::{Value, json};

type Environment<'a> = &'a [(&'a str, &'a str)];

const KUBECTL: &str = "get --raw=/apis/nodekeeper.dev/v1alpha1/slotledgers";

fn admin(cluster: &Cluster) -> Value {
    serde_json::from_slice(&fs::read(cluster.kubeconfig("admin")).unwrap()).unwrap()
}

fn admin_token(cluster: &Cluster) -> String {
    admin(cluster)["users"][0]["user"]["token"].as_str().unwrap().to_owned()
}

/// Writes the workstation's `~/.kube/config`: the admin's, with `server` merged into its cluster.
fn configure(cluster: &Cluster, server: Value, user: Option<Value>) {
    let mut kubeconfig = admin(cluster);
    merge(&mut kubeconfig["clusters"][0]["cluster"], server);
    if let Some(user) = user {
        kubeconfig["users"][0]["user"] = user;
    }
    cluster.workstation.write("home/.kube/config", kubeconfig.to_string());
}

fn kubectl(cluster: &Cluster, environment: Environment) -> Finished {
    let mut command = cluster.workstation.program("kubectl");
    // With no cluster configured, kubectl would try port 8080, which is not ours.
    command.env("KUBERNETES_MASTER", format!("https://127.0.0.1:{}", cluster.api_port));
    Process::start(command.args(KUBECTL.split(' ')).envs(environment.iter().copied())).finish()
}

fn fleet(cluster: &Cluster, environment: Environment) -> Finished {
    let mut command = cluster.workstation.agent("fleet slots");
    Process::start(command.envs(environment.iter().copied())).finish()
}

const CLIENTS: [fn(&Cluster, Environment) -> Finished; 2] = [kubectl, fleet];

#[track_caller]
fn assert_both_work(cluster: &Cluster, environment: Environment) {
    kubectl(cluster, environment).exited(0);
    fleet(cluster, environment).exited(0);
}

/// Our error must mention every one of `causes`.
#[track_caller]
fn assert_both_fail(cluster: &Cluster, environment: Environment, causes: &[&str]) {
    kubectl(cluster, environment).exited(1);
    let ours = fleet(cluster, environment);
    assert_ne!(ours.code, Some(0));
    assert_mentions(&ours.stderr, causes);
}

#[test]
fn files_are_found_and_merged_as_kubectl_does() {
    let Some(cluster) = Cluster::start() else { return };
    let machine = &cluster.workstation;
    assert_both_fail(&cluster, &[("KUBECONFIG", "absent")], &["no kubeconfig at absent"]);

    let mut whole = admin(&cluster);
    machine.write("whole", whole.to_string());
    machine.write("empty", "");
    machine.write("blank", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\nclusters: null\n");
    machine.write("broken", "clusters: {");
    machine.write("elsewhere/token", admin_token(&cluster));
    machine.write("elsewhere/user", "users: [{name: admin, user: {tokenFile: token}}]");
    whole["users"][0]["user"]["token"] = json!("wrong");
    machine.write("wrong", whole.to_string());
    for list in [
        "absent:whole",
        ":whole:absent:",
        "empty:blank:whole",
        "whole:wrong",
        "elsewhere/user:wrong",
    ] {
        assert_both_work(&cluster, &[("KUBECONFIG", list)]);
    }
    assert_both_fail(&cluster, &[("KUBECONFIG", "wrong:whole")], &["Unauthorized"]);
    assert_both_fail(&cluster, &[("KUBECONFIG", "whole:broken")], &["broken"]);

    let wrapped = Process::start(machine.program("base64").arg(cluster.path("ca.crt"))).finish();
    for server in [
        json!({"server": format!("https://127.0.0.1:{}/", cluster.api_port)}),
        json!({"certificate-authority-data": "", "proxy-url": "", "tls-server-name": ""}),
        json!({"certificate-authority": "", "certificate-authority-data": wrapped.stdout}),
        json!({"certificate-authority": "", "insecure-skip-tls-verify": true}),
        json!({"certificate-authority": null, "insecure-skip-tls-verify": true}),
    ] {
        configure(&cluster, server, None);
        assert_both_work(&cluster, &[("KUBECONFIG", "")]);
    }
    let user = json!({"token": admin_token(&cluster), "tokenFile": "", "client-certificate": "", "client-key": ""});
    configure(&cluster, json!({}), Some(user));
    assert_both_work(&cluster, &[]);
    configure(&cluster, json!({"tls-server-name": "other.invalid"}), None);
    assert_both_fail(&cluster, &[], &["certificate", "other.invalid"]);
}

#[test]
fn a_kubeconfig_that_cannot_be_parsed_is_not_quoted() {
    let machine = Machine::new();
    for user in ["token: SECRET\n   oops: [", "token: SECRET\n    as-groups: 3", "SECRET"] {
        machine.write("broken", format!("users:\n- name: a\n  user:\n    {user}\n"));
        let error = machine.run("fleet slots --kubeconfig=broken").exited(64).stderr;
        assert_mentions(&error, &["broken", "line "]);
        assert!(!error.contains("SECRET"), "{error}");
    }
}
