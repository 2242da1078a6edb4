//! Counts the calls of one process, since a real driver's cost is in them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::sync::Mutex;

use serde::Serialize;

use super::PATH;

#[derive(Serialize)]
struct Counts {
    /// By the name of the function.
    calls: BTreeMap<&'static str, usize>,
    /// The values asked of `nvmlDeviceGetFieldValues`, which takes many in one call.
    fields: usize,
}

static COUNTS: Mutex<Counts> = Mutex::new(Counts { calls: BTreeMap::new(), fields: 0 });

pub fn note(function: &'static str) {
    *COUNTS.lock().unwrap().calls.entry(function).or_default() += 1;
}

pub fn note_fields(count: usize) {
    COUNTS.lock().unwrap().fields += count;
}

/// Adds a line of JSON to `<scenario>.calls`, if this user may write there.
pub fn write() {
    let line = serde_json::to_string(&*COUNTS.lock().unwrap()).unwrap() + "\n";
    let path = PATH.with_added_extension("calls");
    if let Ok(mut file) = File::options().create(true).append(true).open(path) {
        file.write_all(line.as_bytes()).unwrap();
    }
}
