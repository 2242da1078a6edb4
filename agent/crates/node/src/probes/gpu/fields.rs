//! Reads many of NVML's field values in one call. NVML then makes one call to the driver for all the
//! fields that come from the same one.

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::raw::{self, Field, Sample};

pub struct Fields(Vec<(Field, Sample)>);

impl Fields {
    pub fn read(gpu: &Device, fields: Vec<Field>) -> Self {
        // One field that a driver refuses must not cost the readings of the others.
        match raw::field_values(gpu, &fields) {
            Ok(samples) => Self(fields.into_iter().zip(samples).collect()),
            Err(_) => Self::read_singly(gpu, fields),
        }
    }

    /// Like [`Self::read`], but does not believe a call that gives no value at all. It is for fields
    /// that show faults, where an unsupported one is a check that is skipped.
    pub fn read_or_ask_singly(gpu: &Device, fields: Vec<Field>) -> Self {
        match raw::field_values(gpu, &fields) {
            Ok(samples) if samples.iter().any(|sample| sample.value().is_ok()) => {
                Self(fields.into_iter().zip(samples).collect())
            }
            _ => Self::read_singly(gpu, fields),
        }
    }

    fn read_singly(gpu: &Device, fields: Vec<Field>) -> Self {
        let alone = |field: Field| {
            let samples = raw::field_values(gpu, &[field]).unwrap_or_else(|failure| vec![failure]);
            samples.into_iter().map(move |sample| (field, sample))
        };
        Self(fields.into_iter().flat_map(alone).collect())
    }

    /// A field that was not asked for is unsupported.
    fn get(&self, field: Field) -> Result<i128, NvmlError> {
        let found = self.0.iter().find(|(asked, _)| *asked == field);
        found.ok_or(NvmlError::NotSupported)?.1.value()
    }

    pub fn count(&self, field: Field) -> Result<u64, NvmlError> {
        Ok(self.get(field)?.try_into().unwrap_or(0))
    }

    /// Reads a field that is a signed `int`, whichever type the driver labels it with.
    #[expect(clippy::cast_possible_truncation, reason = "the value is in the low 32 bits")]
    pub fn signed(&self, field: Field) -> Result<i32, NvmlError> {
        Ok(self.get(field)? as i32)
    }
}
