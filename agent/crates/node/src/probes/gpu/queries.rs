//! Skips the calls whose answers an earlier pass has settled, and notes the answers for the next.

use std::collections::BTreeMap;

use nodekeeper_core::health::gpu::known::{KnownGpu, Query, Support};
use nvml_wrapper::error::NvmlError;

use super::error::is_unsupported;

/// As in the current nvml.h. The wrapper's own constant is from an older one.
const MAX_NVLINKS: u32 = 36;

pub struct Queries<'a> {
    known: Option<&'a KnownGpu>,
    pub constants: BTreeMap<Query, u64>,
    pub support: Support,
}

impl<'a> Queries<'a> {
    pub fn new(known: Option<&'a KnownGpu>) -> Self {
        Self { known, constants: BTreeMap::new(), support: Support::default() }
    }

    /// Makes `call`, unless the GPU is known not to support it.
    pub fn ask<T>(
        &mut self,
        query: Query,
        call: impl FnOnce() -> Result<T, NvmlError>,
    ) -> Result<T, NvmlError> {
        if self.known.is_some_and(|known| !known.support.queries.contains(&query)) {
            return Err(NvmlError::NotSupported);
        }
        let answer = call();
        if !answer.as_ref().is_err_and(is_unsupported) {
            self.support.queries.insert(query);
        }
        answer
    }

    /// Like [`Self::ask`], for a number that cannot change.
    pub fn constant(
        &mut self,
        query: Query,
        call: impl FnOnce() -> Result<u32, NvmlError>,
    ) -> Result<u64, NvmlError> {
        let known = self.known.and_then(|known| known.constants.get(&query).copied());
        let value = self.ask(query, || known.map_or_else(|| call().map(u64::from), Ok))?;
        self.constants.insert(query, value);
        Ok(value)
    }

    /// The numbers of the NVLinks for which `is_alive` holds. On a known GPU it stops at the first
    /// unsupported link after those that have ever answered.
    pub fn live_nvlinks(
        &mut self,
        is_alive: impl Fn(u32) -> Result<bool, NvmlError>,
    ) -> Result<Vec<u32>, NvmlError> {
        let known_links = self.known.map_or(MAX_NVLINKS, |known| known.support.nvlinks);
        let mut live = Vec::new();
        for link in 0..MAX_NVLINKS {
            match is_alive(link) {
                Ok(true) => live.push(link),
                Ok(false) => {}
                // A GPU reports the links that it was built without as unsupported.
                Err(error) if is_unsupported(&error) && link < known_links => continue,
                Err(error) if is_unsupported(&error) => break,
                Err(error) => {
                    // The links after this one were not asked, so any of them may exist.
                    self.support.nvlinks = MAX_NVLINKS;
                    return Err(error);
                }
            }
            self.support.nvlinks = link + 1;
        }
        if self.support.nvlinks > 0 { Ok(live) } else { Err(NvmlError::NotSupported) }
    }
}
