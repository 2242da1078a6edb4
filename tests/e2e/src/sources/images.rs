//! `source: {image: ...}`, against a real registry.

use serde_json::json;

use super::{failure, sourced, stored_packages, take_trace, write_native};
use crate::rig::{Registry, assert_mentions};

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
    fails(&registry, "3", &["Connection refused"]);
    assert_eq!((take_trace(&machine), stored_packages(&machine)), (String::new(), 0));
}

#[test]
fn a_private_registry_takes_its_authority_and_a_docker_config() {
    let Some(mut registry) = Registry::start() else { return };
    let machine = crate::rig::Machine::new();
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
    crate::rig::Process::start(search.args(["-r", "-e", "sesame", "-e", "YWxpOnNl", "state"]))
        .finish()
        .exited(1);
}
