//! Reads the JSON of `dcgmi diag -j`, in its 3.x and 4.x forms, into one shape.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

#[derive(Default)]
pub struct Report {
    pub entries: Vec<Entry>,
    /// By DCGM's id of the GPU.
    pub serials: BTreeMap<u32, String>,
    /// Why a run could not happen.
    pub runtime_errors: Vec<String>,
}

/// The result of one test on one entity.
pub struct Entry {
    pub test: String,
    /// The test is in the category `Deployment`, whose tests put no load on a GPU.
    pub is_deployment: bool,
    /// DCGM's id of the GPU. `None` stands for the node, and for its CPUs and switches.
    pub gpu: Option<u32>,
    pub status: Status,
    pub errors: Vec<Error>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub enum Status {
    Pass,
    Warn,
    Fail,
    #[serde(alias = "Not Run")]
    Skip,
    #[default]
    #[serde(other)]
    Unrecognized,
}

/// Before 3.3 an error has only its message.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Error {
    /// 3.3 spells this key `warnings` under `Deployment`.
    #[serde(rename = "warning", alias = "warnings")]
    pub message: String,
    #[serde(rename = "error_id")]
    pub id: Option<u32>,
    #[serde(rename = "error_severity")]
    pub severity: Option<u32>,
}

impl Report {
    /// `None` unless stdout ends in whole JSON documents. `--iterations` can print two.
    pub fn read(stdout: &str) -> Option<Self> {
        let lines = stdout.split_inclusive('\n');
        let banner = lines.take_while(|line| !line.trim_start().starts_with('{'));
        let json = stdout.get(banner.map(str::len).sum()..)?;
        let mut report = Self::default();
        for document in serde_json::Deserializer::from_str(json).into_iter() {
            report.add_document(document.ok()?);
        }
        Some(report)
    }

    fn add_document(&mut self, document: Document) {
        let gpu_groups = document.entity_groups.into_iter().filter(|g| g.entity_group == "GPU");
        let entities = gpu_groups.flat_map(|group| group.entities);
        let serials = entities.filter_map(|gpu| Some((gpu.entity_id, gpu.serial_num?)));
        self.serials.extend(serials.chain(document.serials).filter(|(_, text)| !text.is_empty()));
        self.runtime_errors.extend(document.diagnostic.runtime_error);
        for category in document.diagnostic.test_categories.into_iter().flatten() {
            for test in category.tests.into_iter().flatten() {
                self.add_test(test, category.category == "Deployment");
            }
        }
        for iteration in document.iterations.into_iter().flatten() {
            self.add_document(iteration);
        }
    }

    fn add_test(&mut self, test: Test, is_deployment: bool) {
        let entry = |gpu, status, errors| Entry {
            test: test.name.clone(),
            is_deployment,
            gpu,
            status,
            errors,
        };
        let mut entries = Vec::new();
        for result in test.results.iter().flatten() {
            let gpus = result.gpus().into_iter();
            entries.extend(gpus.map(|gpu| entry(gpu, result.status, result.errors())));
        }
        if let Some(summary) = test.test_summary {
            // The summary repeats the errors of the entities, and adds those that have no entity.
            let mut shared = summary.errors();
            shared.retain(|error| entries.iter().all(|entry| !entry.errors.contains(error)));
            for entry in &mut entries {
                if entry.status == Status::Fail && entry.errors.is_empty() {
                    entry.errors.clone_from(&shared);
                }
            }
            if !shared.is_empty() || entries.iter().all(|entry| entry.status != summary.status) {
                entries.push(entry(None, summary.status, shared));
            }
        }
        self.entries.append(&mut entries);
    }
}

/// DCGM fills its arrays by index, so they can hold `null`.
type Sparse<T> = Vec<Option<T>>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    #[serde(rename = "DCGM Diagnostic", alias = "DCGM GPU Diagnostic")]
    diagnostic: Diagnostic,
    /// 4.x.
    entity_groups: Vec<EntityGroup>,
    /// 3.x.
    #[serde(rename = "GPU Device Serials")]
    serials: BTreeMap<u32, String>,
    iterations: Sparse<Document>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Diagnostic {
    test_categories: Sparse<Category>,
    runtime_error: Option<String>,
}

#[derive(Deserialize)]
struct EntityGroup {
    entity_group: String,
    entities: Vec<Entity>,
}

#[derive(Deserialize)]
struct Entity {
    entity_id: u32,
    serial_num: Option<String>,
}

#[derive(Deserialize)]
struct Category {
    category: String,
    #[serde(default)]
    tests: Sparse<Test>,
}

#[derive(Deserialize)]
struct Test {
    name: String,
    #[serde(default)]
    results: Sparse<EntityResult>,
    test_summary: Option<EntityResult>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EntityResult {
    status: Status,
    /// 4.x.
    entity_group: Option<String>,
    entity_id: Option<u32>,
    /// 3.x: a number, which is -1 for no GPU, or a string of numbers.
    #[serde(alias = "gpu_ids")]
    gpu_id: Value,
    warnings: Option<Warnings>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Warnings {
    Message(String),
    Errors(Sparse<Error>),
}

impl EntityResult {
    fn gpus(&self) -> Vec<Option<u32>> {
        match &self.gpu_id {
            Value::String(ids) => ids.split(',').map(|id| id.trim().parse().ok()).collect(),
            Value::Number(id) => vec![id.as_u64().and_then(|id| id.try_into().ok())],
            _ if self.entity_group.as_deref() == Some("GPU") => vec![self.entity_id],
            _ => vec![None],
        }
    }

    fn errors(&self) -> Vec<Error> {
        match &self.warnings {
            None => Vec::new(),
            Some(Warnings::Message(text)) => {
                vec![Error { message: text.clone(), ..Error::default() }]
            }
            Some(Warnings::Errors(errors)) => errors.iter().flatten().cloned().collect(),
        }
    }
}
