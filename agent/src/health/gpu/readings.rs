//! What is read of each GPU, and how. Each reading fails or is unsupported on its own.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    EccCounter, MemoryError, TemperatureSensor, TemperatureThreshold,
};
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper_sys::bindings::field_id as id;
use serde::{Deserialize, Serialize};

use super::fault::{Reading, is_unsupported};
use super::raw;

const MAX_NVLINKS: u32 = 18;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Readings {
    pub recovery_action: Reading<u64>,
    /// Since the driver loaded. The lifetime count says nothing about today.
    pub uncorrectable_ecc_errors: Reading<u64>,
    pub ecc_mode: Reading<Mode>,
    pub row_remap_pending: Reading<bool>,
    pub row_remap_failed: Reading<bool>,
    pub retirement_pending: Reading<bool>,
    pub retired_pages: Reading<u64>,
    pub sram_threshold_exceeded: Reading<bool>,
    pub repair_pending: Reading<bool>,
    /// NVML's bits for why the clocks are held down.
    pub clock_reasons: Reading<u64>,
    pub temperature: Reading<u64>,
    pub temperature_limit: Reading<u64>,
    pub memory_temperature: Reading<u64>,
    pub memory_temperature_limit: Reading<u64>,
    pub pcie_lanes: Reading<u64>,
    pub max_pcie_lanes: Reading<u64>,
    pub pcie_replays: Reading<u64>,
    /// Links to the CPU that take the place of PCIe.
    pub c2c_links: Reading<u64>,
    pub nvlinks_up: Reading<u64>,
    pub nvlink_errors: Reading<u64>,
    pub fabric: Reading<Fabric>,
    pub mig_mode: Reading<Mode>,
    pub persistence_mode: Reading<bool>,
    pub vbios: Option<String>,
    pub processes: Option<u32>,
}

impl Readings {
    pub fn uses_pcie(&self) -> bool {
        !matches!(self.c2c_links.get(), Ok(1..))
    }

    /// MIG may switch the NVLinks off.
    pub fn has_mig(&self) -> bool {
        self.mig_mode.get().is_ok_and(|mode| mode.current)
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Mode {
    pub current: bool,
    pub pending: bool,
}

/// NVML's own numbers.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fabric {
    pub state: u8,
    pub status: u32,
    pub health_mask: u32,
    pub health_summary: u8,
}

/// Only the NVML process may call this.
pub fn read(gpu: &Device) -> Readings {
    let flag = |id| field(gpu, id).map(|value| value != 0).into();
    let wide = |value: Result<u32, NvmlError>| value.map(u64::from).into();
    let retired = || {
        Ok(field(gpu, id::NVML_FI_DEV_RETIRED_SBE)?
            .saturating_add(field(gpu, id::NVML_FI_DEV_RETIRED_DBE)?))
    };
    let links = live_nvlinks(gpu);
    Readings {
        recovery_action: field(gpu, id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION).into(),
        uncorrectable_ecc_errors: gpu
            .total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile)
            .into(),
        ecc_mode: gpu
            .is_ecc_enabled()
            .map(|it| Mode { current: it.currently_enabled, pending: it.pending_enabled })
            .into(),
        row_remap_pending: flag(id::NVML_FI_DEV_REMAPPED_PENDING),
        row_remap_failed: flag(id::NVML_FI_DEV_REMAPPED_FAILURE),
        retirement_pending: flag(id::NVML_FI_DEV_RETIRED_PENDING),
        retired_pages: retired().into(),
        sram_threshold_exceeded: raw::sram_threshold_exceeded(gpu).into(),
        repair_pending: raw::repair_pending(gpu).into(),
        clock_reasons: gpu.current_throttle_reasons().map(|reasons| reasons.bits()).into(),
        temperature: wide(gpu.temperature(TemperatureSensor::Gpu)),
        temperature_limit: wide(gpu.temperature_threshold(TemperatureThreshold::GpuMax)),
        memory_temperature: field(gpu, id::NVML_FI_DEV_MEMORY_TEMP).into(),
        memory_temperature_limit: wide(gpu.temperature_threshold(TemperatureThreshold::MemoryMax)),
        pcie_lanes: wide(gpu.current_pcie_link_width()),
        max_pcie_lanes: wide(gpu.max_pcie_link_width()),
        pcie_replays: wide(gpu.pcie_replay_counter()),
        c2c_links: field(gpu, id::NVML_FI_DEV_C2C_LINK_COUNT).into(),
        nvlink_errors: nvlink_errors(gpu, links.as_deref().unwrap_or_default()).into(),
        nvlinks_up: links.map(|links| links.len() as u64).into(),
        fabric: raw::fabric(gpu).into(),
        mig_mode: gpu
            .mig_mode()
            .map(|it| Mode { current: it.current != 0, pending: it.pending != 0 })
            .into(),
        persistence_mode: gpu.is_in_persistent_mode().into(),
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
