//! Mistakes in the file of `--power-config`.

use rig::{Machine, assert_mentions};

#[test]
fn a_mistake_stops_the_controller_with_its_file_place_and_cause() {
    let machine = Machine::new();
    machine.write("etc/password", "s3cret\n");
    machine.write("etc/empty", "\r\n");
    machine.write("etc/two", "ops\ns3cret\n");
    machine.write("etc/junk", "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n");
    let entry =
        |url: &str, files: &str| format!("{{redfish: {{url: '{url}', username: ops, {files}}}}}");
    let node = |url: &str, files: &str| format!("nodes:\n  a: {}", entry(url, files));
    let (url, password) = ("https://bmc.example/redfish/v1/Systems/1", "passwordFile: password");
    let cases = [
        (String::new(), &["one document"][..]),
        ("maxPerHour: 1".into(), &["`nodes` is missing"]),
        ("maxPerHour: 0\nnodes: {}".into(), &["at least 1"]),
        ("nodes: {}\nmaxperhour: 1".into(), &["line 2", "did you mean `maxPerHour`"]),
        ("nodes:\n  a: {}".into(), &["line 2", "exactly one of"]),
        ("nodes:\n  a: {command: []}".into(), &["line 2", "starts with a program"]),
        (node(url, "password: s3cret"), &["line 2", "did you mean `passwordFile`"]),
        (node("https://ops:s3cret@bmc.example/", password), &["line 2", "no login"]),
        (node("http://bmc.example/", password), &["line 2", "https://"]),
        (node("bmc.example", password), &["line 2", "not one like"]),
        (node(url, "passwordFile: none"), &["nodes.a.redfish", "etc/none", "No such file"]),
        (node(url, "passwordFile: empty"), &["etc/empty", "is empty"]),
        (node(url, "passwordFile: two"), &["etc/two", "several lines"]),
        (node(url, "passwordFile: password, caFile: password"), &["etc/password", "PEM"]),
        (node(url, "passwordFile: password, caFile: junk"), &["etc/junk", "PEM"]),
        (node("https://{name}.example/", password), &["line 2", "no placeholder but {node}"]),
        ("nodes:\n  gpu-[1-9]: {command: [x]}".into(), &["nodes.gpu-[1-9] can match no node"]),
        (
            format!("{}\n  b: {}", node("https://{node}/", password), entry("https://A", password)),
            &["nodes.b.redfish", "a has the same url"],
        ),
        (
            format!("{}\n  b: {}", node(url, password), entry(url, password)),
            &["nodes.b.redfish", "a has the same url"],
        ),
    ];
    for (config, parts) in cases {
        machine.write("etc/power.yaml", &config);
        let error = machine.run("controller --kubeconfig=none --power-config=etc/power.yaml");
        let error = error.exited(64).stderr;
        assert_mentions(&error, &[&["etc/power.yaml"], parts].concat());
        assert!(!error.contains("s3cret"), "{error}");
    }
    let both = machine.run("controller --watch-only --power-config=etc/power.yaml").exited(64);
    assert_mentions(&both.stderr, &["cannot be used with"]);
}
