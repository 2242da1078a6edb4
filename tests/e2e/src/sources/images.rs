//! `source: {image: ...}`, against a real registry.

use rig::{Machine, Process, Registry, assert_mentions, is_alive};
use serde_json::{Value, json};

use super::{failure, sourced, stored_packages, take_trace, write_native};

#[test]
fn tags_digests_indexes_and_whiteouts_give_the_right_files() {
    let Some(registry) = Registry::start() else { return };
    let machine = registry.machine();
    let list = json!({"run": r#"echo $(ls -A "$NODEKEEPER_PACKAGE_DIR") >> "$MACHINE/trace""#});
    write_native(&machine, "base/package", "base", json!({"stages": {"config": list}}));
    machine.write("base/package/dropped", "");
    machine.write("base/bin/sh", "");
    machine.write("top/package/.wh.dropped", "");
    machine.write("top/package/payload", "top");
    let base = registry.push("1", &[&machine.path("base")]);
    let both = registry.push("both", &[&machine.path("base"), &machine.path("top")]);
    registry.push_index("many", &[("s390x", &base), ("amd64", &both), ("arm64", &both)]);

    let digest = format!("@{}", both["digest"].as_str().unwrap());
    let (plain, layered) =
        ("apply base, dropped package.yaml payload", "apply top, package.yaml payload");
    for (version, suffix, expected) in
        [("1", "", plain), ("2", ":many", layered), ("3", &digest, layered)]
    {
        machine.apply(&sourced(version, registry.source(suffix), json!({}))).exited(0);
        assert_eq!(take_trace(&machine), expected);
    }
    assert_mentions(&machine.history().to_string(), &[&digest]);
    assert_mentions(&machine.run("logs").stdout, &["layer 2 of 2"]);
    assert_eq!(stored_packages(&machine), 1);
}

#[test]
fn a_missing_or_corrupt_image_is_a_visible_failure_before_the_slot() {
    let Some(mut registry) = Registry::start() else { return };
    let machine = registry.machine();
    write_native(&machine, "p", "one", json!({}));
    registry.corrupt(&registry.push("2", &[&machine.path("p")])["layers"][0]);
    let fails = |registry: &Registry, version, causes: &[&str]| {
        machine.apply(&sourced(version, registry.source(""), json!({}))).exited(1);
        assert_mentions(&failure(&machine), causes);
    };
    fails(&registry, "1", &["cannot pull", "/p:1", "manifest unknown"]);
    fails(&registry, "2", &["layer 1 of 1", "digest"]);
    assert_eq!(machine.run("logs").stdout.matches("trying again").count(), 2);
    registry.stop();
    machine.apply(&sourced("3", registry.source(""), json!({"timeout": "3s"}))).exited(1);
    assert_mentions(&failure(&machine), &["Connection refused"]);
    assert_eq!((take_trace(&machine), stored_packages(&machine)), (String::new(), 0));
}

#[test]
fn a_private_registry_takes_its_authority_and_a_docker_config() {
    let Some(mut registry) = Registry::start() else { return };
    let machine = Machine::new();
    write_native(&machine, "p", "one", json!({}));
    registry.push("1", &[&machine.path("p")]);
    let authority = registry.lock();
    let apply = |version| machine.apply(&sourced(version, registry.source(":1"), json!({})));

    apply("1").exited(1);
    assert_mentions(&failure(&machine), &["certificate"]);
    machine.configure(json!({"maintenance": {"sources": {"caFile": authority}}}));
    apply("2").exited(1);
    assert_mentions(&failure(&machine), &["authoriz"]);

    let login = |user| json!({"username": user, "password": "sesame"});
    let auths = json!({"auths": {&registry.address: login("other"), format!("{}/p", registry.address): login("ali")}});
    machine.write("home/.docker/config.json", auths.to_string());
    apply("3").exited(0);
    machine.remove("home/.docker");
    // The format that `kubectl create secret docker-registry` writes.
    machine.write("secret", json!({"auths": {format!("https://{}/v1/", registry.address): {"auth": "YWxpOnNlc2FtZQ=="}}}).to_string());
    machine.configure(json!({"maintenance": {"sources": {"authFile": "secret"}}}));
    apply("4").exited(0);
    assert_eq!(take_trace(&machine), "apply one, apply one");
    let mut search = machine.program("grep");
    Process::start(search.args(["-r", "-e", "sesame", "-e", "YWxpOnNl", "state"]))
        .finish()
        .exited(1);
}

/// A machine that trusts a private registry with one image, and has this credential helper.
fn with_credential_helper(registry: &mut Registry, script: &str) -> Machine {
    let machine = Machine::new();
    write_native(&machine, "p", "one", json!({}));
    registry.push("1", &[&machine.path("p")]);
    machine.configure(json!({"maintenance": {"sources": {"caFile": registry.lock()}}}));
    machine.write_script("bin/docker-credential-site", &format!("#!/bin/sh\n{script}\n"));
    machine
}

#[test]
fn a_credential_helper_is_asked_when_the_docker_config_is_not_enough() {
    let Some(mut registry) = Registry::start() else { return };
    let script = r#"echo "$1 $(cat)" >> "$MACHINE/trace"; cat "$MACHINE/answer""#;
    let machine = with_credential_helper(&mut registry, script);
    let address = &registry.address;
    let apply = |version, docker_config: Value| {
        machine.write("home/.docker/config.json", docker_config.to_string());
        machine.apply(&sourced(version, registry.source(":1"), json!({})))
    };

    apply("1", json!({"credsStore": "absent"})).exited(1);
    assert_mentions(&failure(&machine), &["authoriz", "cannot run docker-credential-absent"]);
    apply("2", json!({"credsStore": "site"})).exited(1);
    assert_mentions(&failure(&machine), &["docker-credential-site failed", "No such file"]);
    assert_eq!(take_trace(&machine), format!("get {address}"));

    machine.write("answer", json!({"Username": "ali", "Secret": "sesame"}).to_string());
    let login = |password| json!({address: {"username": "ali", "password": password}});
    let asked = format!("get {address}, apply one");
    for (version, docker_config, expected) in [
        ("3", json!({"credsStore": "site", "auths": {address: {}}}), &*asked),
        ("4", json!({"credsStore": "absent", "credHelpers": {address: "site"}}), &*asked),
        ("5", json!({"credsStore": "site", "auths": login("expired")}), &*asked),
        ("6", json!({"credsStore": "site", "auths": login("sesame")}), "apply one"),
    ] {
        apply(version, docker_config).exited(0);
        assert_eq!(take_trace(&machine), expected, "{version}");
    }
    Process::start(machine.program("grep").args(["-r", "sesame", "state"])).finish().exited(1);
}

#[test]
fn a_credential_helper_that_hangs_is_killed_at_the_timeout() {
    let Some(mut registry) = Registry::start() else { return };
    let script = r#"echo $$ > "$MACHINE/helper"; exec sleep 120"#;
    let machine = with_credential_helper(&mut registry, script);
    machine.write("home/.docker/config.json", json!({"credsStore": "site"}).to_string());
    machine.apply(&sourced("1", registry.source(":1"), json!({"timeout": "5s"}))).exited(1);
    assert_mentions(&failure(&machine), &["the fetch timed out after 5s"]);
    assert_mentions(&machine.run("logs").stdout, &["asking docker-credential-site"]);
    assert!(!is_alive(machine.pid("helper")));
}
