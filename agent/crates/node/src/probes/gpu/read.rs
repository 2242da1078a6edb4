//! Takes the readings of one GPU. Only the NVML process runs this code.

use nodekeeper_core::health::gpu::known::Query;
use nodekeeper_core::health::gpu::readings::{Mode, Readings};
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    EccCounter, MemoryError, TemperatureSensor, TemperatureThreshold,
};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::field_id as id;

use super::error::{is_unsupported, reading};
use super::fields::Fields;
use super::queries::Queries;
use super::raw;

const FIELDS: [u32; 8] = [
    id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION,
    id::NVML_FI_DEV_REMAPPED_PENDING,
    id::NVML_FI_DEV_REMAPPED_FAILURE,
    id::NVML_FI_DEV_RETIRED_PENDING,
    id::NVML_FI_DEV_RETIRED_SBE,
    id::NVML_FI_DEV_RETIRED_DBE,
    id::NVML_FI_DEV_MEMORY_TEMP,
    id::NVML_FI_DEV_C2C_LINK_COUNT,
];

const T_LIMITS: [u32; 4] = [
    id::NVML_FI_DEV_TEMPERATURE_SHUTDOWN_TLIMIT,
    id::NVML_FI_DEV_TEMPERATURE_SLOWDOWN_TLIMIT,
    id::NVML_FI_DEV_TEMPERATURE_MEM_MAX_TLIMIT,
    id::NVML_FI_DEV_TEMPERATURE_GPU_MAX_TLIMIT,
];

const NVLINK_COUNTERS: [u32; 5] = [
    id::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
    id::NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
    id::NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
    id::NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS,
    id::NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_FAILED_EVENTS,
];

/// Only the modes of ECC and MIG. They decide whether what is known about the GPU still holds.
pub fn modes(gpu: &Device) -> Readings {
    Readings {
        ecc_mode: reading(
            gpu.is_ecc_enabled()
                .map(|ecc| Mode { current: ecc.currently_enabled, pending: ecc.pending_enabled }),
        ),
        mig_mode: reading(
            gpu.mig_mode().map(|mig| Mode { current: mig.current != 0, pending: mig.pending != 0 }),
        ),
        ..Readings::default()
    }
}

/// Adds the other readings to those of [`modes`].
pub fn read(gpu: &Device, modes: Readings, queries: &mut Queries) -> Readings {
    let links = queries.live_nvlinks(|link| raw::is_nvlink_alive(gpu, link));
    let live_links = links.as_deref().unwrap_or_default();
    let temperature_limit = queries.constant(Query::TemperatureLimit, || {
        gpu.temperature_threshold(TemperatureThreshold::GpuMax)
    });
    let t_limit_temperature = match &temperature_limit {
        Err(error) if is_unsupported(error) => raw::t_limit_temperature(gpu),
        _ => Err(NvmlError::NotSupported),
    };

    let mut wanted = FIELDS.map(|id| (id, 0)).to_vec();
    if t_limit_temperature.is_ok() {
        wanted.extend(T_LIMITS.map(|id| (id, 0)));
    }
    let fields = Fields::read_or_ask_singly(gpu, wanted);
    let field = |id| fields.count((id, 0));
    let flag = |id| reading(field(id).map(|value| value != 0));
    let number = |value: Result<u32, NvmlError>| reading(value.map(u64::from));
    let retired = || {
        Ok(field(id::NVML_FI_DEV_RETIRED_SBE)?.saturating_add(field(id::NVML_FI_DEV_RETIRED_DBE)?))
    };
    Readings {
        architecture: reading(queries.constant(Query::Architecture, || raw::architecture(gpu))),
        recovery_action: reading(field(id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION)),
        uncorrectable_ecc_errors: reading(
            gpu.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile),
        ),
        corrected_ecc_errors: reading(
            gpu.total_ecc_errors(MemoryError::Corrected, EccCounter::Volatile),
        ),
        row_remap_pending: flag(id::NVML_FI_DEV_REMAPPED_PENDING),
        row_remap_failed: flag(id::NVML_FI_DEV_REMAPPED_FAILURE),
        retirement_pending: flag(id::NVML_FI_DEV_RETIRED_PENDING),
        retired_pages: reading(retired()),
        sram_threshold_exceeded: reading(
            queries.ask(Query::Sram, || raw::sram_threshold_exceeded(gpu)),
        ),
        repair_pending: reading(queries.ask(Query::Repair, || raw::repair_pending(gpu))),
        clock_reasons: reading(gpu.current_throttle_reasons().map(|reasons| reasons.bits())),
        temperature: number(gpu.temperature(TemperatureSensor::Gpu)),
        temperature_limit: reading(temperature_limit),
        temperature_margin: reading(
            t_limit_temperature.and_then(|now| temperature_margin(now, &fields)),
        ),
        memory_temperature: reading(field(id::NVML_FI_DEV_MEMORY_TEMP)),
        memory_temperature_limit: reading(queries.constant(Query::MemoryTemperatureLimit, || {
            gpu.temperature_threshold(TemperatureThreshold::MemoryMax)
        })),
        pcie_lanes: number(gpu.current_pcie_link_width()),
        max_pcie_lanes: reading(
            queries.constant(Query::MaxPcieLanes, || gpu.max_pcie_link_width()),
        ),
        pcie_replays: number(gpu.pcie_replay_counter()),
        c2c_links: reading(field(id::NVML_FI_DEV_C2C_LINK_COUNT)),
        nvlink_errors: reading(nvlink_errors(gpu, live_links)),
        nvlinks_up: reading(links.map(|links| links.len() as u64)),
        fabric: reading(queries.ask(Query::Fabric, || raw::fabric(gpu))),
        persistence_mode: reading(gpu.is_in_persistent_mode()),
        processes: gpu.running_compute_processes_count().ok(),
        ..modes
    }
}

/// From Ada on, the limits are points on the T.Limit scale, and not temperatures. That scale falls as
/// the GPU heats up, so the highest limit is the nearest.
fn temperature_margin(now: i32, fields: &Fields) -> Result<i64, NvmlError> {
    let limits = T_LIMITS.into_iter().filter_map(|id| fields.signed((id, 0)).ok());
    let nearest = limits.max().ok_or(NvmlError::NotSupported)?;
    Ok(i64::from(now) - i64::from(nearest))
}

/// The sum of every error counter over all `links`. Each generation of NVLink supports only its own
/// counters, so the other links are asked only for those that the first has given.
///
/// These get calls of their own, since users of DCGM report that on GB200 a request which mixes
/// them with other fields gives none at all.
fn nvlink_errors(gpu: &Device, links: &[u32]) -> Result<u64, NvmlError> {
    let (&first, others) = links.split_first().ok_or(NvmlError::NotSupported)?;
    let of_first = Fields::read(gpu, NVLINK_COUNTERS.map(|id| (id, first)).to_vec());
    let mut counts = Vec::new();
    let mut wanted = Vec::new();
    for id in NVLINK_COUNTERS {
        if let Ok(count) = of_first.count((id, first)) {
            counts.push(count);
            wanted.extend(others.iter().map(|&link| (id, link)));
        }
    }
    let of_others = Fields::read(gpu, wanted.clone());
    counts.extend(wanted.into_iter().filter_map(|field| of_others.count(field).ok()));
    counts.into_iter().reduce(u64::saturating_add).ok_or(NvmlError::NotSupported)
}
