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

const MAX_NVLINKS: u32 = 18;

/// Only the NVML process may call this.
pub fn read(gpu: &Device) -> Readings {
    let flag = |id| reading(field(gpu, id).map(|value| value != 0));
    let wide = |value: Result<u32, NvmlError>| reading(value.map(u64::from));
    let retired = || {
        Ok(field(gpu, id::NVML_FI_DEV_RETIRED_SBE)?
            .saturating_add(field(gpu, id::NVML_FI_DEV_RETIRED_DBE)?))
    };
    let links = live_nvlinks(gpu);
    Readings {
        recovery_action: reading(field(gpu, id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)),
        uncorrectable_ecc_errors: reading(
            gpu.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile),
        ),
        ecc_mode: reading(
            gpu.is_ecc_enabled()
                .map(|it| Mode { current: it.currently_enabled, pending: it.pending_enabled }),
        ),
        row_remap_pending: flag(id::NVML_FI_DEV_REMAPPED_PENDING),
        row_remap_failed: flag(id::NVML_FI_DEV_REMAPPED_FAILURE),
        retirement_pending: flag(id::NVML_FI_DEV_RETIRED_PENDING),
        retired_pages: reading(retired()),
        sram_threshold_exceeded: reading(raw::sram_threshold_exceeded(gpu)),
        repair_pending: reading(raw::repair_pending(gpu)),
        clock_reasons: reading(gpu.current_throttle_reasons().map(|reasons| reasons.bits())),
        temperature: wide(gpu.temperature(TemperatureSensor::Gpu)),
        temperature_limit: wide(gpu.temperature_threshold(TemperatureThreshold::GpuMax)),
        memory_temperature: reading(field(gpu, id::NVML_FI_DEV_MEMORY_TEMP)),
        memory_temperature_limit: wide(gpu.temperature_threshold(TemperatureThreshold::MemoryMax)),
        pcie_lanes: wide(gpu.current_pcie_link_width()),
        max_pcie_lanes: wide(gpu.max_pcie_link_width()),
        pcie_replays: wide(gpu.pcie_replay_counter()),
        c2c_links: reading(field(gpu, id::NVML_FI_DEV_C2C_LINK_COUNT)),
        nvlink_errors: reading(nvlink_errors(gpu, links.as_deref().unwrap_or_default())),
        nvlinks_up: reading(links.map(|links| links.len() as u64)),
        fabric: reading(raw::fabric(gpu)),
        mig_mode: reading(
            gpu.mig_mode().map(|it| Mode { current: it.current != 0, pending: it.pending != 0 }),
        ),
        persistence_mode: reading(gpu.is_in_persistent_mode()),
        vbios: gpu.vbios_version().ok(),
        processes: gpu.running_compute_processes_count().ok(),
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

fn live_nvlinks(gpu: &Device) -> Result<Vec<u32>, NvmlError> {
    let answers = (0..MAX_NVLINKS).map(|link| (link, raw::is_nvlink_alive(gpu, link)));
    // A GPU does not support the links that it was built without.
    let mut known =
        answers.filter(|(_, answer)| !answer.as_ref().is_err_and(is_unsupported)).peekable();
    known.peek().ok_or(NvmlError::NotSupported)?;
    known
        .filter_map(|(link, answer)| answer.map(|alive| alive.then_some(link)).transpose())
        .collect()
}

/// One sum over all links. Each generation of NVLink supports only its own counters.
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
