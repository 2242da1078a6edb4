//! Reads many of NVML's field values in one call. NVML then makes one call to the driver for all the
//! fields that come from the same one.

use nvml_wrapper::Device;
use nvml_wrapper::error::NvmlError;

use super::raw::{self, Field, Sample};

pub struct Fields(Vec<(Field, Sample)>);

impl Fields {
    pub fn read(gpu: &Device, fields: Vec<Field>) -> Self {
        // One field that a driver refuses must not cost the readings of the others.
        let alone = |field: &Field| {
            raw::field_values(gpu, &[*field]).unwrap_or_else(|failure| vec![failure])
        };
        let samples = raw::field_values(gpu, &fields)
            .unwrap_or_else(|_| fields.iter().flat_map(alone).collect());
        Self(fields.into_iter().zip(samples).collect())
    }

    /// A field that was not asked for is unsupported.
    fn get(&self, field: Field) -> Result<i128, NvmlError> {
        let found = self.0.iter().find(|(asked, _)| *asked == field);
        found.ok_or(NvmlError::NotSupported)?.1.value()
    }

    pub fn count(&self, field: Field) -> Result<u64, NvmlError> {
        Ok(self.get(field)?.try_into().unwrap_or(0))
    }

    pub fn signed(&self, field: Field) -> Result<i32, NvmlError> {
        self.get(field)?.try_into().map_err(|_| NvmlError::NotSupported)
    }
}
