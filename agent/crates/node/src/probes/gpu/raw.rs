//! The NVML calls that the wrapper lacks. All of the probe's `unsafe` is here.

#![expect(unsafe_code)]

use nodekeeper_core::health::gpu::readings::Fabric;
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings as nvml;

use super::error::is_unsupported;

type Call<T> = unsafe extern "C" fn(nvml::nvmlDevice_t, *mut T) -> nvml::nvmlReturn_t;

/// The `version` field of an NVML struct: the struct's size, with `number` in the top byte.
fn version<T>(number: u32) -> u32 {
    u32::try_from(size_of::<T>()).unwrap_or(0) | number << 24
}

/// Has `call` fill a zeroed `T`, after `prepare` has set its inputs. `T` must be a plain C struct.
fn fill<T: Copy>(
    device: &Device,
    call: Call<T>,
    prepare: impl FnOnce(&mut T),
) -> Result<T, NvmlError> {
    // SAFETY: every `T` in this file holds only integers, for which zero is valid.
    let mut out: T = unsafe { std::mem::zeroed() };
    prepare(&mut out);
    // SAFETY: the handle lives as long as `device`, and `out` is of the type that `call` fills.
    nvml_try(unsafe { call(device.handle(), &raw mut out) })?;
    Ok(out)
}

pub fn sram_threshold_exceeded(device: &Device) -> Result<bool, NvmlError> {
    let call = *nvml_sym(device.nvml().lib().nvmlDeviceGetSramEccErrorStatus.as_ref())?;
    let status = fill(device, call, |input| {
        input.version = version::<nvml::nvmlEccSramErrorStatus_v1_t>(1);
    })?;
    Ok(status.bThresholdExceeded != 0)
}

pub fn repair_pending(device: &Device) -> Result<bool, NvmlError> {
    let call = *nvml_sym(device.nvml().lib().nvmlDeviceGetRepairStatus.as_ref())?;
    let status =
        fill(device, call, |input| input.version = version::<nvml::nvmlRepairStatus_v1_t>(1))?;
    Ok(status.bChannelRepairPending != 0 || status.bTpcRepairPending != 0)
}

/// Tries the newest version of the call first. Version 3 of the struct is version 2 with one more
/// field at its end, so one buffer serves both.
pub fn fabric(device: &Device) -> Result<Fabric, NvmlError> {
    let library = device.nvml().lib();
    let versioned = |number| {
        let call = *nvml_sym(library.nvmlDeviceGetGpuFabricInfoV.as_ref())?;
        let info = fill(device, call, |input| input.version = number)?;
        Ok(Fabric {
            state: info.state,
            status: info.status,
            health_mask: info.healthMask,
            health_summary: info.healthSummary,
        })
    };
    let oldest = || {
        let info = fill(device, *nvml_sym(library.nvmlDeviceGetGpuFabricInfo.as_ref())?, |_| ())?;
        Ok(Fabric { state: info.state, status: info.status, health_mask: 0, health_summary: 0 })
    };
    let mut answer = versioned(version::<nvml::nvmlGpuFabricInfo_v3_t>(3));
    if answer.as_ref().is_err_and(is_unsupported) {
        answer = versioned(version::<nvml::nvmlGpuFabricInfo_v2_t>(2));
    }
    if answer.as_ref().is_err_and(is_unsupported) { oldest() } else { answer }
}

/// Whether a link is up or asleep. The wrapper reports a sleeping link as an error.
pub fn is_nvlink_alive(device: &Device, link: u32) -> Result<bool, NvmlError> {
    let call = *nvml_sym(device.nvml().lib().nvmlDeviceGetNvLinkState.as_ref())?;
    let mut state = 0;
    // SAFETY: the handle lives as long as `device`, and the call writes one integer.
    nvml_try(unsafe { call(device.handle(), link, &raw mut state) })?;
    Ok(state != 0)
}

/// The wrapper fails on an architecture that is newer than it is.
pub fn architecture(device: &Device) -> Result<u32, NvmlError> {
    fill(device, *nvml_sym(device.nvml().lib().nvmlDeviceGetArchitecture.as_ref())?, |_| ())
}

/// The GPU's temperature on the T.Limit scale, which falls as the GPU heats up.
pub fn t_limit_temperature(device: &Device) -> Result<i32, NvmlError> {
    let call = *nvml_sym(device.nvml().lib().nvmlDeviceGetMarginTemperature.as_ref())?;
    let margin = fill(device, call, |input| {
        input.version = version::<nvml::nvmlMarginTemperature_v1_t>(1);
    })?;
    Ok(margin.marginTemperature)
}

/// A field's id, and its scope: the number of an NVLink, or else 0.
pub type Field = (u32, u32);

/// The driver's answer for one field.
pub struct Sample {
    code: nvml::nvmlReturn_t,
    /// `None` unless it is an integer.
    value: Option<i128>,
}

impl Sample {
    fn failed(code: nvml::nvmlReturn_t) -> Self {
        Self { code, value: None }
    }

    fn of(field: &nvml::nvmlFieldValue_t) -> Self {
        // SAFETY: the union was zeroed whole, and holds only numbers.
        let value = unsafe {
            match field.valueType {
                nvml::nvmlValueType_enum_NVML_VALUE_TYPE_DOUBLE => None,
                nvml::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => {
                    Some(field.value.uiVal.into())
                }
                nvml::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => {
                    Some(field.value.siVal.into())
                }
                nvml::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG => {
                    Some(field.value.sllVal.into())
                }
                _ => Some(field.value.ullVal.into()),
            }
        };
        Self { code: field.nvmlReturn, value }
    }

    pub fn value(&self) -> Result<i128, NvmlError> {
        nvml_try(self.code)?;
        self.value.ok_or(NvmlError::NotSupported)
    }
}

/// One sample for each of `fields`, or the failure of the whole call. The wrapper's own function
/// reads only link 0, and does not know a signed `int`.
pub fn field_values(device: &Device, fields: &[Field]) -> Result<Vec<Sample>, Sample> {
    let Ok(call) = device.nvml().lib().nvmlDeviceGetFieldValues else {
        return Err(Sample::failed(nvml::nvmlReturn_enum_NVML_ERROR_FUNCTION_NOT_FOUND));
    };
    let Ok(count @ 1..) = i32::try_from(fields.len()) else { return Ok(Vec::new()) };
    let request = |&(id, scope): &Field| {
        // SAFETY: the struct holds only numbers, for which zero is valid.
        nvml::nvmlFieldValue_t { fieldId: id, scopeId: scope, ..unsafe { std::mem::zeroed() } }
    };
    let mut values: Vec<_> = fields.iter().map(request).collect();
    // SAFETY: the handle lives as long as `device`, and `values` has room for `count` samples.
    match unsafe { call(device.handle(), count, values.as_mut_ptr()) } {
        nvml::nvmlReturn_enum_NVML_SUCCESS => Ok(values.iter().map(Sample::of).collect()),
        code => Err(Sample::failed(code)),
    }
}
