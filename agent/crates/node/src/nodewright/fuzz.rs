//! Fuzzes a package's `config.json`.

use std::fs;
use std::path::{Component, Path};

use nodekeeper_core::model::package::nodewright::{Mode, STEPS};
use serde_json::json;

use super::config;
use super::records::Records;

#[test]
fn a_manifest_that_is_accepted_stays_in_its_folders_and_checks_its_work() {
    let dir = tempfile::tempdir().unwrap();
    let steps = dir.path().canonicalize().unwrap().join(STEPS);
    fs::create_dir_all(steps.join("sub")).unwrap();
    for name in ["a", "sub/b", "../outside"] {
        fs::write(steps.join(name), "").unwrap();
    }
    let step = |path, arguments| {
        json!([{
            "path": path,
            "arguments": arguments,
            "returncodes": [0],
            "idempotence": false,
            "upgrade_step": false,
        }])
    };
    let example = json!({
        "schema_version": "v1",
        "package_name": "tuning",
        "package_version": "1",
        "expected_config_files": [],
        "modes": {"apply": step("a", json!(["x"])), "apply-check": step("sub/b", json!([]))},
    });
    let outside = dir.path().join("outside");
    let words =
        ["../outside", outside.to_str().unwrap(), "../..", ".", "upgrade", "true", "\\u0000"];
    let is_below = |path: &Path| path.components().all(|part| matches!(part, Component::Normal(_)));

    fuzz::run(&[&example.to_string()], &words, |input| {
        fs::write(dir.path().join("config.json"), input).unwrap();
        let config = match config::read_config(dir.path()) {
            Ok(config) => config,
            Err(error) => {
                assert!(error.to_string().contains("config.json: "));
                return false;
            }
        };
        let records = Records { root: "records".into(), logs: None };
        for (work, check) in Mode::PAIRS {
            assert!(config.steps(work).is_empty() || !config.steps(check).is_empty());
            for step in config.steps(work).iter().chain(config.steps(check)) {
                assert!(steps.join(&step.path).canonicalize().unwrap().starts_with(&steps));
                assert!(is_below(&records.flag(&config, step)) && !step.returncodes.is_empty());
            }
        }
        true
    });
}
