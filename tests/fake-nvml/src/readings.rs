//! The calls that read one value of one GPU. A value that the scenario lacks is not supported.

use std::ffi::{c_char, c_uint, c_ulonglong};

use nvml_wrapper_sys::bindings::{
    nvmlDevice_t, nvmlEccSramErrorStatus_t, nvmlGpuFabricInfo_t, nvmlGpuFabricInfoV_t,
    nvmlMarginTemperature_t, nvmlRepairStatus_t,
    nvmlReturn_enum_NVML_ERROR_ARGUMENT_VERSION_MISMATCH as VERSION_MISMATCH, nvmlReturn_t,
    nvmlTemperatureThresholds_enum_NVML_TEMPERATURE_THRESHOLD_GPU_MAX as GPU_MAX,
};

use super::{INVALID_ARGUMENT, NOT_SUPPORTED, SUCCESS, copy_text, counts, gpu, on_gpu};

fn read<T: TryFrom<i64>>(device: nvmlDevice_t, name: &str, out: &mut T) -> nvmlReturn_t {
    let mut code = NOT_SUPPORTED;
    let called = on_gpu(device, name, |gpu| {
        if let Some(value) = gpu.values.get(name).and_then(|value| T::try_from(*value).ok()) {
            (*out, code) = (value, SUCCESS);
        }
    });
    if called == SUCCESS { code } else { called }
}

/// The real library refuses a struct whose size and version do not go together.
fn is_version<T>(given: c_uint, number: c_uint) -> bool {
    given as usize == size_of::<T>() | (number as usize) << 24
}

macro_rules! plain_readings {
    ($($function:ident: $kind:ty = $name:literal;)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $function(device: nvmlDevice_t, out: &mut $kind) -> nvmlReturn_t {
            counts::note(stringify!($function));
            read(device, $name, out)
        }
    )*};
}

plain_readings! {
    nvmlDeviceGetArchitecture: c_uint = "architecture";
    nvmlDeviceGetCurrentClocksThrottleReasons: c_ulonglong = "clockReasons";
    nvmlDeviceGetCurrPcieLinkWidth: c_uint = "lanes";
    nvmlDeviceGetMaxPcieLinkWidth: c_uint = "maxLanes";
    nvmlDeviceGetCurrPcieLinkGeneration: c_uint = "generation";
    nvmlDeviceGetMaxPcieLinkGeneration: c_uint = "maxGeneration";
    nvmlDeviceGetPcieReplayCounter: c_uint = "replays";
    nvmlDeviceGetPersistenceMode: c_uint = "persistence";
}

/// The agent always passes an empty list, which is how NVML is asked for just the count.
#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetComputeRunningProcesses_v3(
    device: nvmlDevice_t,
    count: &mut c_uint,
    _: *mut u8,
) -> nvmlReturn_t {
    const INSUFFICIENT_SIZE: nvmlReturn_t = 7;
    counts::note("nvmlDeviceGetComputeRunningProcesses_v3");
    match read(device, "processes", count) {
        SUCCESS if *count > 0 => INSUFFICIENT_SIZE,
        other => other,
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetTemperature(
    device: nvmlDevice_t,
    _: c_uint,
    out: &mut c_uint,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetTemperature");
    read(device, "temperature", out)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetTemperatureThreshold(
    device: nvmlDevice_t,
    which: c_uint,
    out: &mut c_uint,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetTemperatureThreshold");
    read(device, if which == GPU_MAX { "limit" } else { "memoryLimit" }, out)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMarginTemperature(
    device: nvmlDevice_t,
    out: &mut nvmlMarginTemperature_t,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetMarginTemperature");
    if is_version::<nvmlMarginTemperature_t>(out.version, 1) {
        read(device, "margin", &mut out.marginTemperature)
    } else {
        VERSION_MISMATCH
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetEccMode(
    device: nvmlDevice_t,
    current: &mut c_uint,
    pending: &mut c_uint,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetEccMode");
    read(device, "eccMode", current).max(read(device, "pendingEccMode", pending))
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetMigMode(
    device: nvmlDevice_t,
    current: &mut c_uint,
    pending: &mut c_uint,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetMigMode");
    read(device, "mig", current).max(read(device, "pendingMig", pending))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetVbiosVersion(
    device: nvmlDevice_t,
    out: *mut c_char,
    size: c_uint,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetVbiosVersion");
    // SAFETY: the caller gives `size` characters.
    on_gpu(device, "vbios", |gpu| unsafe {
        copy_text(gpu.vbios.as_deref().unwrap_or("96.00.99.00.0D"), out, size);
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn nvmlDeviceGetInforomImageVersion(
    device: nvmlDevice_t,
    out: *mut c_char,
    size: c_uint,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetInforomImageVersion");
    // SAFETY: the caller gives `size` characters.
    on_gpu(device, "inforom", |gpu| unsafe {
        copy_text(gpu.inforom.as_deref().unwrap_or("G520.0200.00.05"), out, size);
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetSramEccErrorStatus(
    device: nvmlDevice_t,
    out: &mut nvmlEccSramErrorStatus_t,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetSramEccErrorStatus");
    if is_version::<nvmlEccSramErrorStatus_t>(out.version, 1) {
        read(device, "sram", &mut out.bThresholdExceeded)
    } else {
        VERSION_MISMATCH
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetRepairStatus(
    device: nvmlDevice_t,
    out: &mut nvmlRepairStatus_t,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetRepairStatus");
    if is_version::<nvmlRepairStatus_t>(out.version, 1) {
        read(device, "repair", &mut out.bTpcRepairPending)
    } else {
        VERSION_MISMATCH
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetNvLinkState(
    device: nvmlDevice_t,
    link: c_uint,
    out: &mut c_uint,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetNvLinkState");
    gpu(device).and_then(|gpu| gpu.nvlinks.get(link as usize)).map_or(INVALID_ARGUMENT, |state| {
        *out = *state;
        SUCCESS
    })
}

/// Supports only version 3 of the struct. To act as an older driver, fail the call `fabricV`.
#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetGpuFabricInfoV(
    device: nvmlDevice_t,
    out: &mut nvmlGpuFabricInfoV_t,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetGpuFabricInfoV");
    if !is_version::<nvmlGpuFabricInfoV_t>(out.version, 3)
        || on_gpu(device, "fabricV", |_| ()) != SUCCESS
    {
        return VERSION_MISMATCH;
    }
    read(device, "fabricStatus", &mut out.status);
    read(device, "fabricMask", &mut out.healthMask);
    read(device, "fabricSummary", &mut out.healthSummary);
    read(device, "fabricState", &mut out.state)
}

#[unsafe(no_mangle)]
pub extern "C" fn nvmlDeviceGetGpuFabricInfo(
    device: nvmlDevice_t,
    out: &mut nvmlGpuFabricInfo_t,
) -> nvmlReturn_t {
    counts::note("nvmlDeviceGetGpuFabricInfo");
    read(device, "fabricStatus", &mut out.status);
    read(device, "fabricState", &mut out.state)
}
