//! What the API server refuses in a Rollout or a Budget, and that `agent fleet validate` agrees.

use std::fmt::Write;

use rig::{
    Cluster, Machine, OURS, assert_has, assert_mentions, merge, package, repository, rollout,
    setting, wait_until,
};
use serde_json::{Value, json};

/// Its `source.path` is relative, which only `agent apply` can resolve.
pub const EXAMPLE_FOR_ONE_HOST: &str = "nic-firmware.yaml";

#[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
fn budget(spec: Value) -> Value {
    json!({"apiVersion": "nodekeeper.dev/v1alpha1", "kind": "Budget", "metadata": {"name": "b"}, "spec": spec})
}

fn with_window(window: Value) -> Value {
    let mut whole = json!({"start": "22:00", "duration": "6h"});
    merge(&mut whole, window);
    budget(json!({"windows": [whole]}))
}

fn with_spec(spec: Value) -> Value {
    let mut object = rollout("r", &[package("p", &["apply"], json!({}))]);
    merge(&mut object["spec"], spec);
    object
}

fn with_package(extra: Value) -> Value {
    rollout("r", &[package("kernel", &["apply"], json!({})), package("p", &["apply"], extra)])
}

fn collection(object: &Value) -> String {
    format!("{OURS}/{}s", object["kind"].as_str().unwrap().to_lowercase())
}

/// The API server's refusal, or `None` if it would store the object.
fn refusal(cluster: &Cluster, object: &Value) -> Option<Value> {
    let path = format!("{}?dryRun=All&fieldValidation=Strict", collection(object));
    let (code, answer) = cluster.api.request("POST", &path, Some(object)).unwrap();
    (code != 201).then_some(answer)
}

/// The error of `agent fleet validate` for each object, in a file of its own.
fn offline_errors(objects: &[Value]) -> Vec<Option<String>> {
    let machine = Machine::new();
    let mut arguments = "fleet validate -o json -f".to_owned();
    for (index, object) in objects.iter().enumerate() {
        machine.write(&index.to_string(), format!("{object:#}"));
        write!(arguments, " {index}").unwrap();
    }
    let report = machine.run(&arguments).json();
    let files = report["files"].as_array().unwrap();
    assert_eq!(files.len(), objects.len());
    files.iter().map(|file| file["error"].as_str().map(String::from)).collect()
}

/// Takes every rule off the spec of Rollouts and Budgets, as if the objects were from before it.
pub fn admit_anything(cluster: &Cluster) {
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let path = "/spec/versions/0/schema/openAPIV3Schema/properties/spec";
    let patch = json!([{"op": "replace", "path": path, "value": anything}]);
    for (kind, object) in [("rollouts", with_spec(json!({}))), ("budgets", budget(json!({})))] {
        let arguments = format!("patch crd {kind}.nodekeeper.dev --type=json --patch-file=input");
        cluster.kubectl(&arguments, &patch.to_string()).exited(0);
        let mut nonsense = object;
        nonsense["metadata"]["name"] = "nonsense".into();
        nonsense["spec"]["nodeSelector"] = 1.into();
        wait_until("the rules to go", || refusal(cluster, &nonsense).is_none());
    }
}

/// Objects with one mistake each, and a part of the API server's message about it.
fn mistakes() -> Vec<(Value, &'static str)> {
    let strategy = |soak| json!({"type": "fixed", "soak": soak});
    let compartment = json!({"name": "c", "nodeSelector": {}});
    let slow = json!({"name": "c", "nodeSelector": {}, "strategy": strategy("1 fortnight")});
    let toleration = |toleration: Value| with_spec(json!({"tolerations": [toleration]}));
    let removed = package("kernel", &[], json!({"uninstall": true}));
    let dependent = package("p", &[], json!({"dependsOn": ["kernel"]}));
    let sourced = |source: Value| rollout("r", &[package("p", &[], json!({"source": source}))]);
    let requirement = json!({"key": "pool", "operator": "In"});
    let mut shouting = with_spec(json!({}));
    shouting["metadata"]["name"] = "Driver_580".into();
    vec![
        (with_package(json!({"dependsOn": ["kernal"]})), "not in this Rollout: p has ["),
        (rollout("r", &[removed, dependent]), "being uninstalled: p has ["),
        (with_spec(json!({"strategy": strategy("15 mins or so")})), "not a duration"),
        (with_spec(json!({"compartments": [slow]})), "not a duration"),
        (with_spec(json!({"returnWithin": "0s"})), "above zero"),
        (with_spec(json!({"returnWithin": "52w 3d"})), "longer than the limit of 366d"),
        (with_spec(json!({"drain": {"timeout": "30m 1h"}})), "not a duration"),
        (with_spec(json!({"drain": {"retryAfter": "1 month"}})), "not a duration"),
        (with_spec(json!({"drain": {"skipWaitForDelete": "5m ago"}})), "not a duration"),
        (with_spec(json!({"drain": {"skip": {"matchLabels": {}}}})), "skip is empty"),
        (with_spec(json!({"compartments": [compartment, compartment]})), "the same name"),
        (with_spec(json!({"failureLimit": 1_u64 << 32})), "spec.failureLimit"),
        (with_spec(json!({"priority": 1_u64 << 31})), "priority"),
        (with_spec(json!({"budget": {"percent": 101}})), "spec.budget.percent"),
        (with_spec(json!({"budget": {"count": "2"}})), "must be of type integer"),
        (with_spec(json!({"nodeSelector": {"matchExpressions": [requirement]}})), "need values"),
        (with_spec(json!({"tolerations": vec![json!({"key": "k"}); 101]})), "at most 100"),
        (toleration(json!({"key": "k", "operator": "Gt", "value": "high"})), "whole number"),
        (toleration(json!({"key": "k", "tolerationSeconds": 5})), "needs the effect NoExecute"),
        (with_package(json!({"timeout": "1.5d"})), "not a duration"),
        (with_package(json!({"version": 580})), "must be of type string"),
        (with_package(json!({"version": "580\n"})), "one line"),
        (with_package(json!({"env": {"MY-VARIABLE": "1"}})), "a variable's name"),
        (with_package(json!({"env": {"NODEKEEPER_STAGE": "1"}})), "a variable's name"),
        (with_package(json!({"env": {"A": "\0"}})), "env.A"),
        (with_package(json!({"env": {"A": "x".repeat(128 << 10)}})), "env.A"),
        (with_package(json!({"config": {"etc/a.conf": ""}})), "a file's name"),
        (with_package(json!({"config": {"..": ""}})), "a file's name"),
        (with_package(json!({"needed": " \n"})), "needed"),
        (with_package(json!({"stages": {"config": {"check": "\n"}}})), "config.check"),
        (with_package(json!({"source": {"path": "/p"}})), "stages or source"),
        (sourced(json!({"path": "p"})), "source.path"),
        (sourced(json!({"image": "https://registry.example/p"})), "source.image"),
        (shouting, "metadata.name"),
        (with_window(json!({"days": ["Sat", "Sonntag"]})), "days[1]"),
        (with_window(json!({"start": "24:00"})), "start"),
        (with_window(json!({"start": "7:5"})), "start"),
        (with_window(json!({"duration": "169h"})), "longer than the limit of 7d"),
        (with_window(json!({"duration": "all night"})), "not a duration"),
        (with_window(json!({"timeZone": "America/Chicag"})), "not a time zone"),
        (budget(json!({"drain": {"timeout": "1h or so"}})), "not a duration"),
        (budget(json!({"drain": {"skip": {}}})), "skip is empty"),
    ]
}

/// Valid objects that are close to a rule, or cost it the most.
fn unusual_but_valid() -> Vec<Value> {
    let names: Vec<_> = (0..100).map(|index| format!("{index:p>253}")).collect();
    let after_all_earlier = |(index, name): (usize, &String)| {
        let earlier: Vec<_> = names[..index].iter().rev().take(15).collect();
        json!({"name": name, "version": "1", "dependsOn": earlier})
    };
    let long_names: Vec<_> = names.iter().enumerate().map(after_all_earlier).collect();
    let names: Vec<_> = (0..100).map(|index| format!("p{index}")).collect();
    let dense = |(index, name): (usize, &String)| json!({"name": name, "version": "1", "timeout": "1h", "dependsOn": names[..index]});
    let dense: Vec<_> = names.iter().enumerate().map(dense).collect();
    let removed =
        |name, needs: &[&str]| package(name, &[], json!({"uninstall": true, "dependsOn": needs}));
    let variables: serde_json::Map<_, _> =
        (0..5000).map(|n| (format!("V{n}"), "".into())).collect();
    let image = json!({"source": {"image": "registry.example:5000/a/b:1.0"}});
    let mut objects = vec![
        rollout("r", &long_names),
        rollout("r", &dense),
        rollout("r", &[removed("p", &["q"]), removed("q", &[])]),
        rollout("r", &[package("p", &[], image)]),
        with_package(json!({"dependsOn": ["kernel", "kernel"], "version": "580 é"})),
        with_package(json!({"env": variables})),
        with_package(json!({"env": {"_a1": "\n", "NODEKEEPER": ""}, "config": {".é b.conf": ""}})),
        with_package(json!({"needed": "\n  true\n\n"})),
        with_spec(json!({"returnWithin": "366d", "failureLimit": u32::MAX})),
        with_spec(json!({"tolerations": [
            {"key": "k", "operator": "Lt", "value": "-5"},
            {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0},
        ]})),
        with_window(json!({"duration": "1w", "start": "7:05", "timeZone": "america/CHICAGO"})),
        with_window(json!({"timeZone": "UTC"})),
        with_window(json!({"timeZone": "Etc/GMT+5"})),
    ];
    for day in ["monday", "TUESDAY", "Wednesday", "thursday", "friday", "saturday", "sunday"] {
        let prefixes: Vec<_> = (3..=day.len()).map(|length| &day[..length]).collect();
        objects.push(with_window(json!({"days": prefixes})));
    }
    objects
}

#[test]
fn a_mistake_is_refused_at_admission_and_offline_and_nothing_valid_is() {
    let Some(cluster) = Cluster::start() else { return };
    let (objects, causes): (Vec<_>, Vec<_>) = mistakes().into_iter().unzip();
    let mut wrong = Vec::new();
    for ((object, cause), offline) in objects.iter().zip(causes).zip(offline_errors(&objects)) {
        let message = refusal(&cluster, object).unwrap_or_default()["message"].to_string();
        if !message.contains(cause)
            || !offline.as_ref().is_some_and(|text| text.contains(": line "))
        {
            wrong.push(format!("{cause}: {message:.400}, and offline {offline:?}"));
        }
    }
    let objects = unusual_but_valid();
    for (object, offline) in objects.iter().zip(offline_errors(&objects)) {
        let online = refusal(&cluster, object).map(|answer| answer["message"].to_string());
        wrong.extend(online.into_iter().chain(offline).map(|error| format!("valid: {error:.400}")));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// Text that is a duration, or nearly one.
fn random_duration(random: &mut fastrand::Rng) -> String {
    const FRIENDLY: [&str; 10] = [
        "y yr yrs year years",
        "mo mos month months",
        "w wk wks week weeks",
        "d day days",
        "h hr hrs hour hours",
        "m min mins minute minutes",
        "s sec secs second seconds",
        "ms msec msecs milli millis millisecond milliseconds",
        "us µs usec usecs µsec µsecs micro micros microsecond microseconds",
        "ns nsec nsecs nano nanos nanosecond nanoseconds",
    ];
    const ISO: [&str; 7] = ["Y y", "M m", "W w", "D d", "H h", "M m", "S s"];
    let mut pick = |choices: &[&'static str]| *random.choice(choices).unwrap();
    let is_iso = pick(&["iso", "", ""]) == "iso";
    let mut text = pick(&["", "", "", "", "", "", "", "", "+", "-"]).to_owned();
    text += if is_iso { pick(&["P", "p"]) } else { "" };
    for (index, names) in if is_iso { &ISO[..] } else { &FRIENDLY[..] }.iter().enumerate() {
        if is_iso && index == 4 {
            text += pick(&["T", "T", "t", ""]);
        }
        if pick(&["unit", "", "", ""]).is_empty() {
            continue;
        }
        let number = match index {
            0 | 1 => pick(&["0", "00", "1"]),
            _ => pick(&["0", "1", "2", "05", "30", "52", "90", "366", "1.5", "0,25", "9000"]),
        };
        let name = pick(&names.split(' ').collect::<Vec<_>>());
        let (before, after) = if is_iso {
            ("", "")
        } else {
            (pick(&["", "", " "]), pick(&["", "", " ", ", ", "\t"]))
        };
        write!(text, "{number}{before}{name}{after}").unwrap();
    }
    text += pick(&["", "", "", "", "", "", "", "", "", "1:30:00", "0:0:1.5", " ago", " or so"]);
    let mut characters: Vec<_> = text.chars().collect();
    match (random.u8(..8), random.usize(..=characters.len())) {
        (0, at) if at < characters.len() => drop(characters.remove(at)),
        (1, at) => {
            characters.insert(at, random.choice(['0', ' ', ',', '.', ':', 's', 'M']).unwrap());
        }
        _ => {}
    }
    characters.into_iter().collect()
}

/// `agent fleet validate` runs the controller's own parser.
#[test]
fn the_api_server_admits_the_durations_that_the_controller_can_read() {
    let Some(cluster) = Cluster::start() else { return };
    let mut random = fastrand::Rng::with_seed(setting("SEED", 1) as u64);
    let (mut valid, mut invalid) = (0, 0);
    for _ in 0..setting("DURATION_ROUNDS", 20) {
        let texts: Vec<_> = (0..100).map(|_| random_duration(&mut random)).collect();
        let timed =
            |(index, text)| json!({"name": format!("p{index}"), "version": "1", "timeout": text});
        let packages: Vec<_> = texts.iter().enumerate().map(timed).collect();
        let answer = refusal(&cluster, &rollout("r", &packages)).unwrap_or_default();
        let alone: Vec<_> = packages.chunks(1).map(|package| rollout("r", package)).collect();
        for (index, (text, error)) in texts.iter().zip(offline_errors(&alone)).enumerate() {
            let field = format!("spec.packages[{index}].timeout");
            let is_refused = rig::has(&answer, &json!({"details": {"causes": [{"field": field}]}}));
            match error {
                None => {
                    assert!(!is_refused, "{text:?} is valid, and was refused");
                    valid += 1;
                }
                // The rule on length leaves out fractions and small units.
                Some(error) if error.contains("longer than") => {}
                Some(error) => {
                    assert!(is_refused, "{text:?} was admitted: {error}");
                    invalid += 1;
                }
            }
        }
    }
    assert!(valid > invalid / 5 && invalid > valid / 5, "{valid} valid, {invalid} not");
}

#[test]
fn an_object_from_before_a_rule_can_still_be_paused_reported_on_and_corrected() {
    let Some(cluster) = Cluster::start() else { return };
    admit_anything(&cluster);
    let typo = package("p", &["apply"], json!({"dependsOn": ["kernal"], "timeout": "1h or so"}));
    let strategy = json!({"type": "fixed", "soak": "15 mins or so"});
    let compartments = json!([{"name": "c", "nodeSelector": {}, "strategy": strategy}]);
    cluster.create("r", &[typo], json!({"strategy": strategy, "compartments": compartments}));
    cluster.set_budget(with_window(json!({"timeZone": "Mars/Base"}))["spec"].take());
    let definitions = cluster.workstation.run("crds").exited(0).stdout;
    cluster.kubectl("replace -f input", &definitions).exited(0);
    let mut newer = with_spec(json!({"returnWithin": "0s"}));
    newer["metadata"]["name"] = "newer".into();
    for mistake in [newer, with_window(json!({"timeZone": "Mars/Base"}))] {
        wait_until("the rules to be back", || refusal(&cluster, &mistake).is_some());
    }

    let _controller = cluster.controller();
    cluster.fleet("pause r").exited(0);
    cluster.set_budget(json!({"maxSlots": {"count": 2}}));
    let invalid = json!({"conditions": [{"reason": "InvalidSpec"}]});
    cluster.await_rollout("r", invalid.clone());
    cluster.await_budget(invalid);
    cluster.edit("r", json!({"packages": [package("p", &["apply"], json!({}))]}));
    cluster.edit("r", json!({"strategy": {"soak": "15m"}, "compartments": []}));
    cluster.await_complete("r");
}

const REPOSITORY_FILE: &str = "\
apiVersion: argoproj.io/v1alpha1
kind: Rollout
metadata: {name: web}
spec: {replicas: 3}
---
apiVersion: nodekeeper.dev/v1alpha1
kind: Budget
metadata: {name: fleet}
spec:
  windows:
  - {start: '22:00', duration: 6h}
  - {start: '10:00', duration: 1h, timeZone: Europe/Paris}
---
apiVersion: nodekeeper.dev/v1alpha1
kind: Rollout
metadata: {name: driver}
spec:
  strategy: {type: fixed, soak: 15m}
  packages:
  - {name: kernel, version: 12e4567}
  - {name: driver, version: '580', dependsOn: [kernel]}
---
resources: [a.yaml]
";

#[test]
fn validate_needs_no_cluster_and_names_the_file_the_line_and_the_cause() {
    let machine = Machine::new();
    machine.write("kubeconfig", "{ this is no kubeconfig");
    let validate =
        |files: &str| machine.run(&format!("fleet validate -f {files} --kubeconfig=kubeconfig"));
    machine.write("good.yaml", REPOSITORY_FILE);
    assert_eq!(validate("good.yaml").exited(0).stdout, "1 Rollout and 1 Budget are valid.\n");
    let file =
        json!({"file": "good.yaml", "rollouts": ["driver"], "budgets": ["fleet"], "error": null});
    assert_has(&validate("good.yaml -o json").exited(0).json(), json!({"files": [file]}));

    for (right, wrong, line, cause) in [
        ("[kernel]", "[kernal]", 21, "did you mean `kernel`?"),
        ("12e4567", "'6.8', dependsOn: [driver]", 20, "kernel -> driver -> kernel"),
        ("15m", "15 mins or so", 18, "is not a duration"),
        ("'580'", "580", 21, "quote it"),
        ("Europe/Paris", "Europe/Pari", 12, "is not a time zone"),
        ("soak", "soek", 18, "did you mean `soak`?"),
        ("nodekeeper.dev", "nodekeper.dev", 6, "nodekeper.dev"),
        ("kind: Budget", "kind: Budgets", 7, "did you mean `Budget`?"),
    ] {
        machine.write("bad.yaml", REPOSITORY_FILE.replacen(right, wrong, 1));
        let errors = validate("bad.yaml good.yaml -f missing.yaml").exited(64).stderr;
        assert_mentions(&errors, &[&format!("bad.yaml: line {line},"), cause, "missing.yaml"]);
        assert!(!errors.contains("good.yaml"), "{errors}");
    }

    machine.write("other.yaml", "apiVersion: v1\nkind: ConfigMap\n");
    validate("other.yaml good.yaml").exited(0);
    assert_mentions(&validate("other.yaml").exited(64).stderr, &["no Rollout or Budget"]);
    let examples = std::fs::read_dir(repository().join("examples")).unwrap();
    for example in examples.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()) {
        let code = if example.ends_with(EXAMPLE_FOR_ONE_HOST) { 64 } else { 0 };
        validate(example.to_str().unwrap()).exited(code);
    }
}
