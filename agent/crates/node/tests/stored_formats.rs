//! Today's types keep every value of every fixture. A field that was renamed or removed would be
//! skipped in silence when it is read, so each file is read and written again.
#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};

use nodekeeper_core::evidence::Evidence;
use nodekeeper_core::health::faults::record::FaultRecord;
use nodekeeper_core::health::hardware_file::HardwareFile;
use nodekeeper_core::health::snapshot::Snapshot;
use nodekeeper_core::job::event::Event;
use nodekeeper_core::job::journal::Journal;
use nodekeeper_core::job::observation::Discovery;
use nodekeeper_core::model::package::content::Content;
use nodekeeper_core::model::period::Period;
use nodekeeper_core::model::{
    budget, command, ledger, node_call, node_state, revision, rollout, rollout_status,
};
use nodekeeper_core::planner::cordon::{QuarantineAnnotation, SlotAnnotation};
use nodekeeper_core::selftest::result::Run;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Deserializer, Value};

const STATE_FOLDERS: [&str; 4] =
    ["state-v1", "state-v2", "cluster-v1alpha1/state", "cluster-v1alpha1-2/state"];

/// The fixtures that match `pattern`, in which `*` stands for any one name.
fn find(pattern: &str) -> Vec<PathBuf> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../tests/fixtures");
    let descend = |found: Vec<PathBuf>, name: &str| -> Vec<PathBuf> {
        if name != "*" {
            return found.iter().map(|path| path.join(name)).filter(|path| path.exists()).collect();
        }
        let entries = found.iter().flat_map(fs::read_dir).flatten();
        entries.map(|entry| entry.unwrap().path()).collect()
    };
    pattern.split('/').fold(vec![root], descend)
}

/// Each file holds one value, one on each line, or a list of them.
fn values(files: impl IntoIterator<Item = PathBuf>) -> Vec<Value> {
    let mut values = Vec::new();
    for text in files.into_iter().map(|path| fs::read_to_string(path).unwrap()) {
        for value in Deserializer::from_str(&text).into_iter() {
            match value.unwrap() {
                Value::Array(list) => values.extend(list),
                value => values.push(value),
            }
        }
    }
    values
}

fn in_state_folders(pattern: &str) -> Vec<Value> {
    values(STATE_FOLDERS.iter().flat_map(|folder| find(&format!("{folder}/{pattern}"))))
}

/// The store writes the version of these files beside their contents.
fn without_version(mut values: Vec<Value>) -> Vec<Value> {
    for value in &mut values {
        assert!(value.as_object_mut().unwrap().remove("version").unwrap().is_u64());
    }
    values
}

fn parts_of(kind: &str, pointer: &str) -> Vec<Value> {
    let objects = values(find(&format!("*/{kind}.json")));
    objects.iter().filter_map(|object| object.pointer(pointer).cloned()).collect()
}

fn period(value: &Value) -> Option<Period> {
    value.as_str()?.to_owned().try_into().ok()
}

/// The path of each value in `stored` that `written` lacks.
fn lost(stored: &Value, written: &Value, path: &str) -> Vec<String> {
    match stored {
        Value::Object(fields) => (fields.iter())
            .flat_map(|(key, value)| lost(value, &written[key], &format!("{path}/{key}")))
            .collect(),
        Value::Array(items) => (items.iter().enumerate())
            .flat_map(|(index, item)| lost(item, &written[index], &format!("{path}/{index}")))
            .collect(),
        // The API server stores a whole number without its decimal point.
        Value::Number(number) if number.as_f64() == written.as_f64() => Vec::new(),
        _ if stored == written => Vec::new(),
        // `2d` is written as `48h`.
        _ if period(stored).is_some() && period(stored) == period(written) => Vec::new(),
        _ => vec![format!("{path}: {stored} became {written}")],
    }
}

#[track_caller]
fn assert_kept<T: Serialize + DeserializeOwned>(values: &[Value]) {
    let name = std::any::type_name::<T>();
    assert!(!values.is_empty(), "no fixture has a {name}");
    for stored in values {
        let read: T = serde_json::from_str(&stored.to_string()).unwrap();
        assert_eq!(lost(stored, &serde_json::to_value(read).unwrap(), ""), [""; 0], "in {name}");
    }
}

#[test]
fn every_file_of_a_state_folder_is_kept_whole() {
    assert_kept::<Journal>(&without_version(in_state_folders("journal.json")));
    assert_kept::<rollout::Rollout>(&without_version(in_state_folders("rollouts/*")));
    assert_kept::<Content>(&without_version(in_state_folders("content/*/content.json")));
    assert_kept::<Discovery>(&in_state_folders("steps/*/found.json"));
    assert_kept::<Run>(&in_state_folders("steps/*/tested.json"));
    assert_kept::<Event>(&in_state_folders("history.jsonl"));
    assert_kept::<HardwareFile>(&in_state_folders("hardware.json"));
    assert_kept::<FaultRecord>(&in_state_folders("faults.json"));
    assert_kept::<FaultRecord>(&values(find("faults-v1.json")));
    assert_kept::<Evidence>(&without_version(in_state_folders("evidence/*")));
    assert_kept::<Evidence>(&without_version(values(find("evidence-v1/*"))));
}

#[test]
fn every_snapshot_is_kept_whole() {
    assert_kept::<Snapshot>(&values(find("hardware/*")));
    assert_kept::<Snapshot>(&values(find("snapshot-v1.json")));
}

#[test]
fn every_cluster_object_is_kept_whole() {
    assert_kept::<rollout::Spec>(&parts_of("rollouts", "/spec"));
    assert_kept::<rollout_status::Status>(&parts_of("rollouts", "/status"));
    assert_kept::<budget::Spec>(&parts_of("budgets", "/spec"));
    assert_kept::<budget::Status>(&parts_of("budgets", "/status"));
    assert_kept::<node_state::Spec>(&parts_of("nodestates", "/spec"));
    assert_kept::<node_state::Status>(&parts_of("nodestates", "/status"));
    assert_kept::<ledger::Ledger>(&parts_of("slotledgers", "/spec"));
    assert_kept::<revision::Record>(&parts_of("rolloutrevisions", "/spec"));
    assert_kept::<command::Spec>(&parts_of("fleetcommands", "/spec"));
    assert_kept::<command::Status>(&parts_of("fleetcommands", "/status"));
    assert_kept::<node_call::Answer>(&parts_of("nodeanswers", "/status"));
    assert_kept::<node_call::Answer>(&parts_of("stepoutputs", "/status"));
}

#[test]
fn every_annotation_of_a_node_is_kept_whole() {
    let annotations = |name| -> Vec<Value> {
        let pointer = format!("/metadata/annotations/nodekeeper.dev~1{name}");
        let texts = [parts_of("node", &pointer), parts_of("nodes", &pointer)].concat();
        texts.iter().map(|text| text.as_str().unwrap().parse().unwrap()).collect()
    };
    assert_kept::<SlotAnnotation>(&annotations("slot"));
    assert_kept::<QuarantineAnnotation>(&annotations("quarantined"));
}
