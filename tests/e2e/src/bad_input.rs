//! Invalid files are refused with the line and the cause. Valid files work in any encoding.

use rig::{Machine, assert_has, assert_mentions, package, rollout};
use serde_json::json;

const HEAD: &str =
    "apiVersion: nodekeeper.dev/v1alpha1\nkind: Rollout\nmetadata: {name: r}\nspec:\n  packages:\n";

/// A Rollout with one valid package, followed by `packages` from line 7 on.
fn after_a_good_package(packages: &str) -> String {
    format!(
        "{HEAD}  - {{name: good, version: '1', stages: {{apply: {{run: touch \"$MACHINE/trace\"}}}}}}\n{packages}"
    )
}

#[test]
fn a_wrong_rollout_is_refused_whole() {
    let cases = [
        (
            "  - {name: a, version: 1, dependson: []}",
            "unknown key `dependson`; did you mean `dependsOn`?",
        ),
        ("  - {name: a, version: 1, ifKilled: hodl}", "did you mean `hold`?"),
        ("  - {name: a}", "`version` is missing"),
        ("  - {name: good, version: 1}", "duplicate package name `good`"),
        ("  - {name: a/b, version: 1}", "`a/b` is not a valid name"),
        ("  - {name: '..', version: 1}", "`..` is not a valid name"),
        ("  - {name: a, version: 1, config: {../x: y}}", "`../x` is not a valid file name"),
        ("  - {name: a, version: 1, env: {A=B: c}}", "`A=B` is not a valid variable name"),
        ("  - {name: a, version: 1, dependsOn: [godo]}", "did you mean `good`?"),
        (
            "  - {name: a, version: 1, dependsOn: [b]}\n  - {name: b, version: 1, dependsOn: [a]}",
            "cycle in dependsOn: a -> b -> a",
        ),
        ("  - {name: a, version: 1, stages: {apply: {check: ! true}}}", "drop the `!`"),
        ("  - {name: a, version: 1, env: {A: &x9 }}", "drop the `&`"),
        ("  - {name: a, version: 1, stages: {apply: }}", "needs `run`, `check` or both"),
        ("  - {name: a, version: 1, interrupt: reboot}", "expected keys with values"),
        ("  - {name: a, version: 1, dependsOn: good}", "expected a list"),
        ("  - {name: a, version: 1, timeout: 30}", "with a unit"),
        ("  - {name: a, version: 1, attempts: 0}", "nonzero"),
        ("  - {name: a, version: 1, stages: {apply: {}}}", "needs `run`, `check` or both"),
        ("  - {name: a, version: 1, interrupt: {type: service}}", "needs `services`"),
        (
            "  - {name: a, version: 1, interrupt: {type: service, services: [--force]}}",
            "not a valid service",
        ),
        ("  - {name: a, version: 1, version: 2}", "duplicate"),
    ];
    let machine = Machine::new();
    for (packages, cause) in cases {
        machine.write("bad.yaml", after_a_good_package(packages));
        assert_mentions(
            &machine.run("apply -f bad.yaml").exited(64).stderr,
            &["bad.yaml: line 7, column", cause],
        );
    }
    assert!(!machine.path("state").exists() && !machine.path("trace").exists());
}

#[test]
fn a_file_that_is_no_rollout_is_refused() {
    let good = after_a_good_package("");
    let bomb: Vec<_> =
        (1..30).map(|n| format!("  a{n}: &a{n} [*a{0}, *a{0}, *a{0}]", n - 1)).collect();
    let cases = [
        (String::new().into_bytes(), "holds no Rollout"),
        (good.replace("Rollout", "Pod").into(), "unknown value `Pod`"),
        (format!("{good}---\n{good}").into(), "duplicate Rollout name"),
        (
            format!("{good}---\n{}", good.replace("name: r", "name: s")).into(),
            "also in the Rollout `r`",
        ),
        (format!("{good}# {}", "x".repeat(1 << 20)).into(), "1 MiB"),
        (format!("{good}status:\n  a0: &a0 x\n{}", bomb.join("\n")).into(), "line"),
        (
            format!("{good}status: [&s {}{}]", "x".repeat(300_000), ", *s".repeat(20)).into(),
            "aliases written out",
        ),
        (good.replace("spec:", "spec:\n  budget: {percent: 10%}").into(), "a whole number"),
        (format!("{good}status: {}", "[".repeat(100_000)).into(), "recursion limit"),
        (format!("{good}status:\n{}x", "- ".repeat(100_000)).into(), "too complex"),
        (good.replacen(": ", ":\u{a0}", 1).into(), "no-break space"),
        (format!("```yaml\n{good}```").into(), "Markdown fence"),
        ([good.as_bytes(), b"# caf\xe9"].concat(), "line 7: this is not UTF-8"),
    ];
    let machine = Machine::new();
    for (contents, cause) in cases {
        machine.write("bad.yaml", contents);
        assert_mentions(&machine.run("apply -f bad.yaml").exited(64).stderr, &["bad.yaml", cause]);
    }
    assert_mentions(
        &machine.run("apply -f absent.yaml").exited(64).stderr,
        &["absent.yaml", "No such file"],
    );
    machine.run("apply --no-such-flag").exited(64);
    assert!(!machine.path("trace").exists());
}

#[test]
fn a_hundred_packages_may_share_their_anchors() {
    let first = "- {name: p, version: &v 12e4567, env: &e {A: b}, stages: &s {apply: {check: ls}}}";
    let rest = (1..100).map(|n| format!("- {{name: p{n}, version: *v, env: *e, stages: *s}}"));
    let packages = rest.fold(first.to_owned(), |all, line| format!("{all}\n  {line}"));
    let head = "apiVersion: nodekeeper.dev/v1alpha1\nkind: Rollout";
    let metadata = "metadata: {name: r, labels: {commit: 12e4567}}";
    let machine = Machine::new();
    machine.write("shared.yaml", format!("{head}\n{metadata}\nspec:\n  packages:\n  {packages}"));
    let plan = machine.run("apply --dry-run -f shared.yaml").exited(0).stdout;
    assert_mentions(&plan, &["p99", "12e4567"]);
}

#[test]
fn a_wrong_config_is_refused() {
    let cases = [
        ("health:\n  intervall: 5s", "did you mean `interval`?"),
        ("health:\n  interval: 0s", "above zero"),
        ("\nlisten: 9847", "address and port"),
        ("maintenance:\n  rebootCommand: []", "starts with a program"),
        ("health:\n  expect: {gpus: -1}", "a whole number"),
    ];
    let machine = Machine::new();
    for (config, cause) in cases {
        machine.write("config.yaml", config);
        assert_mentions(
            &machine.run("check").exited(64).stderr,
            &["config.yaml: line 2, column", cause],
        );
    }
    assert_mentions(
        &machine.run("status --config absent.yaml").exited(64).stderr,
        &["absent.yaml"],
    );
}

#[test]
fn a_rollout_means_the_same_however_it_was_saved() {
    let script = "echo \"$NODEKEEPER_VERSION $PORT $ON $RATIO $MODE [$EMPTY] $WHO\" \\\n          >> \"$MACHINE/trace\"";
    let plain = format!(
        "{HEAD}  - name: a\n    version: 1.10\n    env:\n      PORT: 8080\n      ON: true\n      RATIO: 0.50\n      MODE: 0644\n      EMPTY:\n      WHO: Zoë\n    stages:\n      apply:\n        run: |\n          {script}\n"
    );
    let env = json!({"PORT": 8080, "ON": true, "RATIO": "0.50", "MODE": "0644", "EMPTY": "", "WHO": "Zoë"});
    let extra = json!({"version": "1.10", "env": env, "stages": {"apply": {"run": script.replace('\n', "\r\n")}}});
    let as_json = format!("{:#}", rollout("r", &[package("a", &[], extra)]));
    let utf16 = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [Vec<u8>; 7] = [
        plain.clone().into(),
        plain.replace('\n', "\r\n").into(),
        format!("\u{feff}---\n{plain}").into(),
        format!("# a comment\n---\n{plain}---\n").into(),
        utf16,
        as_json.replace("  ", "\t").into(),
        as_json.replace("\"1.10\"", "1.10").into(),
    ];
    for (number, contents) in variants.into_iter().enumerate() {
        let machine = Machine::new();
        machine.write("saved.yaml", contents);
        machine.run("apply -f saved.yaml").exited(0);
        assert_eq!(machine.trace(), ["1.10 8080 true 0.50 0644 [] Zoë"], "variant {number}");
    }
}

#[test]
fn several_documents_run_in_order() {
    let machine = Machine::new();
    let [z, a] = ["z", "a"].map(|name| rollout(name, &[package(name, &["apply"], json!({}))]));
    machine.write("both.yaml", format!("{z}\n---\n{a}\n"));
    let status = machine.run("apply -f both.yaml -o json").exited(0).json();
    assert_has(&status, json!({"maintenance": {"packages": [{"rollout": "z"}, {"rollout": "a"}]}}));
    assert_eq!(machine.trace(), ["z apply", "a apply"]);
}

#[test]
fn a_config_may_be_empty_or_have_empty_sections() {
    let machine = Machine::new();
    for config in
        ["", "# nothing\n", "\u{feff}---\r\nhealth:\r\n  # interval: 5s\r\nmaintenance:\r\n"]
    {
        machine.write("config.yaml", config);
        machine.write("snapshot.json", Machine::new().run("snapshot").stdout);
        machine.run("check --from snapshot.json").exited(0);
    }
}
