//! Takes the readings of one GPU that can change at any time. Only the NVML process runs this code.

use nodekeeper_core::health::gpu::readings::{Mode, Readings};
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    EccCounter, MemoryError, TemperatureSensor, TemperatureThreshold,
};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper_sys::bindings::field_id as id;

use super::error::{is_unsupported, reading};
use super::raw;

/// As in the current nvml.h. The wrapper's own constant is from an older one.
const MAX_NVLINKS: u32 = 36;

pub fn read(gpu: &Device) -> Readings {
    let flag = |id| reading(field(gpu, id).map(|value| value != 0));
    let number = |value: Result<u32, NvmlError>| reading(value.map(u64::from));
    let retired = || {
        Ok(field(gpu, id::NVML_FI_DEV_RETIRED_SBE)?
            .saturating_add(field(gpu, id::NVML_FI_DEV_RETIRED_DBE)?))
    };
    let links = live_nvlinks(gpu);
    let temperature_limit = gpu.temperature_threshold(TemperatureThreshold::GpuMax);
    let temperature_margin = match &temperature_limit {
        Err(error) if is_unsupported(error) => temperature_margin(gpu),
        _ => Err(NvmlError::NotSupported),
    };
    Readings {
        architecture: number(raw::architecture(gpu)),
        recovery_action: reading(field(gpu, id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)),
        uncorrectable_ecc_errors: reading(
            gpu.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile),
        ),
        corrected_ecc_errors: reading(
            gpu.total_ecc_errors(MemoryError::Corrected, EccCounter::Volatile),
        ),
        ecc_mode: reading(
            gpu.is_ecc_enabled()
                .map(|ecc| Mode { current: ecc.currently_enabled, pending: ecc.pending_enabled }),
        ),
        row_remap_pending: flag(id::NVML_FI_DEV_REMAPPED_PENDING),
        row_remap_failed: flag(id::NVML_FI_DEV_REMAPPED_FAILURE),
        retirement_pending: flag(id::NVML_FI_DEV_RETIRED_PENDING),
        retired_pages: reading(retired()),
        sram_threshold_exceeded: reading(raw::sram_threshold_exceeded(gpu)),
        repair_pending: reading(raw::repair_pending(gpu)),
        clock_reasons: reading(gpu.current_throttle_reasons().map(|reasons| reasons.bits())),
        temperature: number(gpu.temperature(TemperatureSensor::Gpu)),
        temperature_limit: number(temperature_limit),
        temperature_margin: reading(temperature_margin),
        memory_temperature: reading(field(gpu, id::NVML_FI_DEV_MEMORY_TEMP)),
        memory_temperature_limit: number(
            gpu.temperature_threshold(TemperatureThreshold::MemoryMax),
        ),
        pcie_lanes: number(gpu.current_pcie_link_width()),
        max_pcie_lanes: number(gpu.max_pcie_link_width()),
        pcie_replays: number(gpu.pcie_replay_counter()),
        c2c_links: reading(field(gpu, id::NVML_FI_DEV_C2C_LINK_COUNT)),
        nvlink_errors: reading(nvlink_errors(gpu, links.as_deref().unwrap_or_default())),
        nvlinks_up: reading(links.map(|links| links.len() as u64)),
        fabric: reading(raw::fabric(gpu)),
        mig_mode: reading(
            gpu.mig_mode().map(|mig| Mode { current: mig.current != 0, pending: mig.pending != 0 }),
        ),
        persistence_mode: reading(gpu.is_in_persistent_mode()),
        processes: gpu.running_compute_processes_count().ok(),
        ..Readings::default()
    }
}

fn field(gpu: &Device, id: u32) -> Result<u64, NvmlError> {
    // The call, the sample and the value can each fail.
    let sample = gpu.field_values_for(&[FieldId(id)])?.pop().ok_or(NvmlError::NoData)??;
    match sample.value? {
        SampleValue::U32(value) => Ok(value.into()),
        SampleValue::U64(value) => Ok(value),
        SampleValue::I64(value) => Ok(value.try_into().unwrap_or(0)),
        SampleValue::F64(_) => Err(NvmlError::NotSupported),
    }
}

/// From Ada on, the limits are points on the T.Limit scale, and not temperatures. That scale falls as
/// the GPU heats up, so the highest limit is the nearest.
fn temperature_margin(gpu: &Device) -> Result<i64, NvmlError> {
    const LIMITS: [u32; 4] = [
        id::NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT,
        id::NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT,
        id::NVML_FI_DEV_TEMPERATURE_MEM_MAX_TLIMIT,
        id::NVML_FI_DEV_TEMPERATURE_GPU_MAX_TLIMIT,
    ];
    let now = raw::t_limit_temperature(gpu)?;
    let limits = LIMITS.into_iter().filter_map(|id| raw::signed_field(gpu, id).ok());
    let nearest = limits.max().ok_or(NvmlError::NotSupported)?;
    Ok(i64::from(now) - i64::from(nearest))
}

/// The numbers of the NVLinks that are up or asleep.
fn live_nvlinks(gpu: &Device) -> Result<Vec<u32>, NvmlError> {
    let mut has_nvlinks = false;
    let mut live = Vec::new();
    for link in 0..MAX_NVLINKS {
        match raw::is_nvlink_alive(gpu, link) {
            Ok(true) => live.push(link),
            Ok(false) => {}
            // A GPU reports the links that it was built without as unsupported.
            Err(error) if is_unsupported(&error) => continue,
            Err(error) => return Err(error),
        }
        has_nvlinks = true;
    }
    if has_nvlinks { Ok(live) } else { Err(NvmlError::NotSupported) }
}

/// The sum of every error counter over all `links`. Each generation of NVLink supports only its own
/// counters, so one that fails is skipped.
fn nvlink_errors(gpu: &Device, links: &[u32]) -> Result<u64, NvmlError> {
    const COUNTERS: [u32; 5] = [
        id::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
        id::NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
        id::NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
        id::NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
        id::NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS,
    ];
    let counts = COUNTERS
        .into_iter()
        .flat_map(|id| links.iter().map_while(move |link| raw::link_counter(gpu, id, *link).ok()));
    counts.reduce(u64::saturating_add).ok_or(NvmlError::NotSupported)
}
