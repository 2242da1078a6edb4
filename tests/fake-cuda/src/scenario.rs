//! How the made-up GPUs behave, from the JSON file that `FAKE_CUDA` names.
//!
//! ```json
//! { "calls": {"cuInit": {"fail": 803}},
//!   "gpus": {"0000:1a:00.0": {"speed": {"hostToGpu": 0.5}, "calls": {"cuLaunchKernel": "hang"}}} }
//! ```

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use serde::Deserialize;

/// Even a hang ends, in case a test is killed before it can clean up.
const LONGEST_HANG: Duration = Duration::from_mins(2);

pub static PATH: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::var_os("FAKE_CUDA").unwrap().into());
pub static SCENARIO: LazyLock<Scenario> =
    LazyLock::new(|| serde_json::from_slice(&fs::read(&*PATH).unwrap()).unwrap());

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Scenario {
    pub calls: Calls,
    /// By PCI address. Any other GPU is healthy.
    pub gpus: HashMap<String, Behaviour>,
    /// The pairs that NVLink joins. With no list it joins all, and the rest have no peer access.
    pub nvlinks: Option<Vec<[String; 2]>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Behaviour {
    /// The share of the usual speed, on `hostToGpu`, `gpuToHost`, `withinGpu`, `gpuToGpu` in both
    /// directions, or to the GPU with that PCI address.
    pub speed: HashMap<String, f64>,
    /// The paths, by the same names, on which one word of each copy gets a wrong bit.
    pub corrupts: Vec<String>,
    /// A bit is stuck at 1 this many percent into the memory.
    pub stuck_bit_at: Option<usize>,
    /// The id of an SM that gives wrong results, and of one that gets no work.
    pub bad_sm: Option<u64>,
    pub idle_sm: Option<u64>,
    /// Another process has this many percent of the memory.
    pub used: usize,
    /// Calls that are made with this GPU's context current.
    pub calls: Calls,
}

/// By the name of the function.
#[derive(Default, Deserialize)]
pub struct Calls(HashMap<String, Misbehaviour>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Misbehaviour {
    Fail(u32),
    /// Fails with the code in that many of the first processes.
    FailFirst(usize, u32),
    /// Waits for as long as `<scenario>.hung`, which it creates, exists.
    Hang,
    Crash,
}

impl Calls {
    pub fn misbehave(&self, call: &str) -> Result<(), u32> {
        match self.0.get(call) {
            Some(Misbehaviour::Fail(code)) => return Err(*code),
            Some(Misbehaviour::FailFirst(times, code)) if starts() <= *times => return Err(*code),
            Some(Misbehaviour::Crash) => std::process::abort(),
            Some(Misbehaviour::Hang) => hang(),
            Some(Misbehaviour::FailFirst(..)) | None => {}
        }
        Ok(())
    }
}

fn starts() -> usize {
    fs::read_to_string(PATH.with_added_extension("starts")).unwrap().lines().count()
}

fn hang() {
    let (flag, began) = (PATH.with_added_extension("hung"), Instant::now());
    fs::write(&flag, std::process::id().to_string()).unwrap();
    while flag.exists() && began.elapsed() < LONGEST_HANG {
        std::thread::sleep(Duration::from_millis(20));
    }
}
