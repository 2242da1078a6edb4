//! A stand-in for `libnvidia-ml.so.1`. It plays the JSON file that `FAKE_NVML` names.
//!
//! ```json
//! { "calls": {"init": {"fail": 9}},
//!   "gpus": [{"pci": "00000000:1A:00.0", "ecc": 2, "calls": {"fields": "hang"}}] }
//! ```
//!
//! While it is initialised it holds a shared lock on `<scenario>.device`, as the real library holds
//! `/dev/nvidia*` open. Each start adds a line to `<scenario>.starts`, and each shutdown one to
//! `<scenario>.calls`.

#![expect(unsafe_code, reason = "this is a C library")]
#![expect(clippy::missing_safety_doc, reason = "each function has the contract of nvml.h")]
#![expect(clippy::unwrap_used, reason = "a bad scenario is a bug in a test")]

mod counts;
mod readings;

use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_uint, c_ulonglong};
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use nvml_wrapper_sys::bindings::{
    field_id, nvmlDevice_t, nvmlEccCounterType_enum_NVML_VOLATILE_ECC as VOLATILE,
    nvmlFieldValue_t, nvmlMemoryErrorType_enum_NVML_MEMORY_ERROR_TYPE_UNCORRECTED as UNCORRECTED,
    nvmlPciInfo_t, nvmlReturn_enum_NVML_ERROR_INVALID_ARGUMENT as INVALID_ARGUMENT,
    nvmlReturn_enum_NVML_ERROR_NOT_SUPPORTED as NOT_SUPPORTED,
    nvmlReturn_enum_NVML_SUCCESS as SUCCESS, nvmlReturn_t,
    nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT as SIGNED_INT,
    nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT as UNSIGNED_INT,
};
use serde::Deserialize;

/// What every GPU shows for the ECC counts that must not fail a node.
const HARMLESS_ECC_ERRORS: u64 = 41;
/// Even a hang ends, in case a test is killed before it can clean up.
const LONGEST_HANG: Duration = Duration::from_mins(2);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scenario {
    /// How the calls `init`, `count` and `shutdown` misbehave.
    calls: Calls,
    /// The driver's version.
    driver: Option<String>,
    gpus: Vec<Gpu>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Gpu {
    pci: String,
    uuid: Option<String>,
    serial: Option<String>,
    name: Option<String>,
    ecc: u64,
    corrected_ecc: Option<u64>,
    /// Values by field id. The two row remap flags are 0 unless given, and others unsupported.
    fields: HashMap<u32, Option<i32>>,
    /// The driver refuses a whole call for fields if one of them is unsupported.
    refuses_unknown_fields: bool,
    /// A call for several fields succeeds, and has each of them as unsupported.
    blanks_batches: bool,
    /// The T.Limit fields are labelled as unsigned.
    mislabels_limits: bool,
    vbios: Option<String>,
    inforom: Option<String>,
    /// The state of each link.
    nvlinks: Vec<u32>,
    /// Readings, by their names in `readings.rs`.
    values: HashMap<String, i64>,
    /// How the calls `handle`, `pci`, `uuid`, `serial`, `vbios`, `inforom`, `name`, `ecc`, `fields`
    /// and each of `values` misbehave.
    calls: Calls,
}

#[derive(Default, Deserialize)]
struct Calls(HashMap<String, Misbehaviour>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Misbehaviour {
    Fail(nvmlReturn_t),
    /// Succeeds after this many milliseconds.
    Delay(u64),
    Hang,
    /// Hangs, and its descriptors stay open after SIGKILL until `<scenario>.stuck` is removed. That
    /// is how a process in uninterruptible sleep looks from outside.
    Stick,
    Crash,
}

static PATH: LazyLock<PathBuf> = LazyLock::new(|| std::env::var_os("FAKE_NVML").unwrap().into());
static SCENARIO: LazyLock<Scenario> =
    LazyLock::new(|| serde_json::from_slice(&fs::read(&*PATH).unwrap()).unwrap());
static DEVICE: Mutex<Option<File>> = Mutex::new(None);

impl Calls {
    fn answer(&self, call: &str, succeed: impl FnOnce()) -> nvmlReturn_t {
        match self.0.get(call) {
            None => succeed(),
            Some(Misbehaviour::Fail(code)) => return *code,
            Some(Misbehaviour::Delay(milliseconds)) => {
                std::thread::sleep(Duration::from_millis(*milliseconds));
                succeed();
            }
            Some(Misbehaviour::Crash) => std::process::abort(),
            Some(Misbehaviour::Hang) => std::thread::sleep(LONGEST_HANG),
            Some(Misbehaviour::Stick) => {
                let flag = PATH.with_added_extension("stuck");
                File::create(&flag).unwrap();
                let script = r#"for _ in $(seq 2400); do [ -e "$0" ] || exit; sleep 0.05; done"#;
                Command::new("sh")
                    .args(["-c", script])
                    .arg(flag)
                    .stdout(Stdio::null())
                    .status()
                    .unwrap();
            }
        }
        SUCCESS
    }
}

/// A handle is the GPU's index plus one.
fn gpu(device: nvmlDevice_t) -> Option<&'static Gpu> {
    SCENARIO.gpus.get(device.addr().wrapping_sub(1))
}

fn on_gpu(device: nvmlDevice_t, call: &str, succeed: impl FnOnce(&Gpu)) -> nvmlReturn_t {
    gpu(device).map_or(INVALID_ARGUMENT, |gpu| gpu.calls.answer(call, || succeed(gpu)))
}

/// `buffer` must have room for `size` characters.
unsafe fn copy_text(text: &str, buffer: *mut c_char, size: c_uint) {
    let terminated = text.bytes().take(size as usize - 1).chain([0]);
    for (offset, byte) in terminated.enumerate() {
        // SAFETY: `offset` is below `size`.
        unsafe { buffer.cast::<u8>().add(offset).write(byte) };
    }
}

#[unsafe(no_mangle)]
#[expect(clippy::missing_panics_doc)]
pub extern "C" fn nvmlInit_v2() -> nvmlReturn_t {
    counts::note("nvmlInit_v2");
    // CUDA's stub library also prints a warning. With no newline, it would corrupt the agent's next
    // line.
    print!("WARNING: this library is a fake");
    std::io::stdout().flush().unwrap();
    let open = |extension| {
        File::options().create(true).append(true).open(PATH.with_added_extension(extension))
    };
    if let (Ok(mut starts), Ok(device)) = (open("starts"), open("device")) {
        starts.write_all(format!("{}\n", std::process::id()).as_bytes()).unwrap();
        device.lock_shared().unwrap();
        *DEVICE.lock().unwrap() = Some(device);
    }
    SCENARIO.calls.answer("init", || ())
}

#[unsafe(no_mangle)]
#[expect(clippy::missing_panics_doc)]
pub extern "C" fn nvmlShutdown() -> nvmlReturn_t {
    counts::note("nvmlShutdown");
    counts::write();
    SCENARIO.calls.answer("shutdown", || *DEVICE.lock().unwrap() = None)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlSystemGetDriverVersion(
    out: *mut c_char,
    size: c_uint,
) -> nvmlReturn_t {
    counts::note("nvmlSystemGetDriverVersion");
    // SAFETY: the caller gives `size` characters.
    unsafe { copy_text(SCENARIO.driver.as_deref().unwrap_or("580.65.06"), out, size) };
    SUCCESS
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetCount_v2(out: &mut c_uint) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetCount_v2");
    SCENARIO.calls.answer("count", || *out = SCENARIO.gpus.len().try_into().unwrap_or(0))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetHandleByIndex_v2(
    index: c_uint,
    out: &mut nvmlDevice_t,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetHandleByIndex_v2");
    let device = std::ptr::without_provenance_mut(index as usize + 1);
    on_gpu(device, "handle", |_| *out = device)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetPciInfo_v3(
    device: nvmlDevice_t,
    out: &mut nvmlPciInfo_t,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetPciInfo_v3");
    // SAFETY: `busId` has 32 characters.
    on_gpu(device, "pci", |gpu| unsafe { copy_text(&gpu.pci, out.busId.as_mut_ptr(), 32) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetUUID(
    device: nvmlDevice_t,
    out: *mut c_char,
    size: c_uint,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetUUID");
    let by_index = format!("GPU-00000000-0000-0000-0000-{:012}", device.addr());
    // SAFETY: the caller gives `size` characters.
    on_gpu(device, "uuid", |gpu| unsafe {
        copy_text(gpu.uuid.as_ref().unwrap_or(&by_index), out, size);
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetSerial(
    device: nvmlDevice_t,
    out: *mut c_char,
    size: c_uint,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetSerial");
    let by_index = format!("165092300{:04}", device.addr());
    // SAFETY: the caller gives `size` characters.
    on_gpu(device, "serial", |gpu| unsafe {
        copy_text(gpu.serial.as_ref().unwrap_or(&by_index), out, size);
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetName(
    device: nvmlDevice_t,
    out: *mut c_char,
    size: c_uint,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetName");
    on_gpu(device, "name", |gpu| {
        // SAFETY: the caller gives `size` characters.
        unsafe { copy_text(gpu.name.as_deref().unwrap_or("NVIDIA H100 80GB HBM3"), out, size) };
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetTotalEccErrors(
    device: nvmlDevice_t,
    kind: c_uint,
    counter: c_uint,
    out: &mut c_ulonglong,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetTotalEccErrors");
    on_gpu(device, "ecc", |gpu| {
        *out = match (kind, counter) {
            (UNCORRECTED, VOLATILE) => gpu.ecc,
            (_, VOLATILE) => gpu.corrected_ecc.unwrap_or(HARMLESS_ECC_ERRORS),
            _ => HARMLESS_ECC_ERRORS,
        };
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetFieldValues(
    device: nvmlDevice_t,
    count: c_int,
    values: *mut nvmlFieldValue_t,
) -> nvmlReturn_t {
    const T_LIMITS: [u32; 4] = [193, 194, 195, 196];
    const FLAGS: [u32; 2] =
        [field_id::NVML_FI_DEV_REMAPPED_PENDING, field_id::NVML_FI_DEV_REMAPPED_FAILURE];
    counts::note("nvmlDeviceGetFieldValues");
    // SAFETY: the caller gives `count` values.
    let values = unsafe { std::slice::from_raw_parts_mut(values, count.try_into().unwrap_or(0)) };
    counts::note_fields(values.len());
    let code = on_gpu(device, "fields", |gpu| {
        let is_blank = gpu.blanks_batches && values.len() > 1;
        for field in &mut *values {
            let default = FLAGS.contains(&field.fieldId).then_some(0);
            let value = gpu.fields.get(&field.fieldId).copied().unwrap_or(default);
            field.nvmlReturn = if value.is_some() && !is_blank { SUCCESS } else { NOT_SUPPORTED };
            let is_signed = T_LIMITS.contains(&field.fieldId) && !gpu.mislabels_limits;
            field.valueType = if is_signed { SIGNED_INT } else { UNSIGNED_INT };
            field.value.siVal = value.unwrap_or(0);
        }
    });
    let is_refused = gpu(device).is_some_and(|gpu| gpu.refuses_unknown_fields)
        && values.iter().any(|field| field.nvmlReturn == NOT_SUPPORTED);
    if is_refused { INVALID_ARGUMENT } else { code }
}
