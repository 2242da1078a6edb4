//! Made-up output in the shape of each program's, and helpers to judge it.

use serde_json::{Value, json};

use super::{Ending, Finished, TestCommand};
use crate::model::argv::Argv;
use crate::selftest::result::TestResult;
use crate::selftest::subject::TestedGpu;

pub const GPU_0: &str = "0000:1b:00.0";
pub const GPU_1: &str = "0000:43:00.0";

pub const NCCL: &str = "\
# Collective test starting: all_reduce_perf
#  Rank  0 Group  0 Pid    901 on     gpu-07 device  0 [0000:1b:00] NVIDIA H100
#  Rank  1 Group  0 Pid    901 on     gpu-07 device  1 [0000:43:00] NVIDIA H100
#       size    count   type  redop  root    time  algbw  busbw  #wrong    time  algbw  busbw  #wrong
        1024      256  float    sum    -1    20.0   0.05   0.05       0    20.0   0.05   0.05       0
gpu-07:901:901 [0] NCCL INFO a line of the log
  1073741824 268435456 float    sum    -1  2386.1 450.00 450.00       0  2334.2 460.00 460.00       0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 227.525
#
# Collective test concluded: all_reduce_perf
";

pub const OLD_NCCL: &str = "\
#   Rank  0 Pid    901 on     gpu-07 device  0 [0x1b] Tesla V100
#   Rank  1 Pid    901 on     gpu-07 device  1 [0x43] Tesla V100
#       size    count   type  redop     time  algbw  busbw  error     time  algbw  busbw  error
  1073741824 268435456 float    sum   8947.8 120.00 120.00  2e-07   8947.8 120.00 120.00  2e-07
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 120
";

pub const IB_WRITE_BW: &str = "\
------------------------------
 Dual-port       : OFF\t\tDevice         : mlx5_3
 Number of qps   : 1\t\tTransport type : IB
------------------------------
 #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]
 8388608    5000             395.00             390.50 \t\t   0.005819
------------------------------
";

/// A 4.x report in which both GPUs pass `software`, and GPU 0 passes `memory`. `memory` is what
/// GPU 1's result of that test adds to its identity.
pub fn dcgm_4(memory: &Value) -> Value {
    let on = |id: u32, fields: &Value| {
        let mut result = fields.clone();
        result["entity_group"] = json!("GPU");
        result["entity_id"] = json!(id);
        result
    };
    let pass = json!({"status": "Pass"});
    let test = |name: &str, second: &Value| json!({"name": name, "results": [on(0, &pass), on(1, second)], "test_summary": second});
    json!({
        "DCGM Diagnostic": {"test_categories": [
            {"category": "Deployment", "tests": [test("software", &pass)]},
            {"category": "Hardware", "tests": [test("memory", memory)]},
        ]},
        "entity_groups": [
            {"entity_group": "GPU", "entities": [
                {"entity_id": 0, "serial_num": "S0"}, {"entity_id": 1, "serial_num": "S1"},
            ]},
            {"entity_group": "CPU", "entities": [{"entity_id": 0, "serial_num": "C0"}]},
        ],
        "metadata": {"version": "4.6.0"},
    })
}

/// A 3.x report with one test under `Deployment`, and with `memory` as the results of another.
pub fn dcgm_3(deployment: &str, result: &Value, memory: &Value) -> Value {
    json!({
        "DCGM GPU Diagnostic": {"test_categories": [
            {"category": "Deployment", "tests": [{"name": deployment, "results": [result]}]},
            {"category": "Hardware", "tests": [{"name": "GPU Memory", "results": memory}]},
        ]},
        "GPU Device Serials": {"0": "S0", "1": "S1"},
    })
}

pub fn good_dcgm_3() -> Value {
    let memory = json!([{"gpu_id": "0", "status": "Pass"}, {"gpu_id": "1", "status": "Pass"}]);
    dcgm_3("Denylist", &json!({"status": "Pass"}), &memory)
}

pub fn good_dcgm_4() -> Value {
    dcgm_4(&json!({"status": "Pass", "info": ["all is well"]}))
}

/// The fields of a result that failed with one error.
pub fn failure(id: u32, severity: u32, message: &str) -> Value {
    let error = json!({"warning": message, "error_id": id, "error_severity": severity});
    json!({"status": "Fail", "warnings": [error]})
}

/// A passing output of each form that is read, with its format.
pub fn good_outputs() -> [(&'static str, String); 5] {
    [
        ("dcgm", format!("{:#}", good_dcgm_3())),
        ("dcgm", format!("{:#}", good_dcgm_4())),
        ("nccl", NCCL.to_owned()),
        ("nccl", OLD_NCCL.to_owned()),
        ("ib_write_bw", IB_WRITE_BW.to_owned()),
    ]
}

pub fn gpus() -> Vec<TestedGpu> {
    let gpu = |index, pci: &str| TestedGpu {
        index,
        pci: pci.parse().unwrap(),
        uuid: Some(format!("GPU-{index}abc")),
        serial: Some(format!("S{index}")),
        name: None,
    };
    vec![gpu(0, GPU_0), gpu(1, GPU_1)]
}

pub fn command(format: &str) -> TestCommand {
    serde_json::from_value(json!({"name": "t", "command": ["prog"], "format": format})).unwrap()
}

pub fn exited(code: i32, stdout: &str) -> Finished<'_> {
    Finished { ending: Ending::Exited(code), stdout, stderr: "", is_truncated: false }
}

impl TestCommand {
    pub(super) fn requiring(self, limit: f64) -> Self {
        Self { at_least: Some(limit), ..self }
    }

    pub(super) fn running(self, words: &[&str]) -> Self {
        Self { command: Argv::of(words), ..self }
    }

    pub(super) fn on_exit(&self, code: i32, stdout: &str) -> Vec<TestResult> {
        self.judge(&exited(code, stdout), &gpus())
    }
}

/// Each result as `DEVICE OUTCOME`, with `node` for no device and `gpuN` for a GPU's address.
pub fn outcomes(results: &[TestResult]) -> String {
    let shown = results.iter().map(|test| {
        let device = test.device.as_deref().unwrap_or("node");
        format!("{} {}", device.replace(GPU_0, "gpu0").replace(GPU_1, "gpu1"), test.result)
    });
    crate::text::join(shown, ", ")
}
