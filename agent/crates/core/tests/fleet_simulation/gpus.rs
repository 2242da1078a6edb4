//! What a self-test finds on one host, and when the host's config asks for one.

use nodekeeper_core::selftest::record::SelfTestRecord;
use nodekeeper_core::selftest::result::{Outcome, Report, Run, TestResult};

use crate::time::Seconds;

/// The `selfTest` section of every host's config.
#[derive(Debug, Clone, Copy, Default)]
pub struct SelfTestConfig {
    pub after_repair: bool,
    pub is_scheduled: bool,
    /// Each Node then registers with the start-up taint.
    pub new_nodes: bool,
}

#[derive(Default)]
pub struct Gpus {
    /// A fault that only a self-test finds.
    pub is_slow: bool,
    pub has_no_cuda_until: Seconds,
    /// The part of the state folder that `hardware.json` holds.
    pub record: SelfTestRecord,
}

impl Gpus {
    pub fn self_test(&self, now: Seconds, is_busy: bool) -> Run {
        if is_busy || now < self.has_no_cuda_until {
            return Report::not_run("CUDA cannot be used").into();
        }
        let outcome = if self.is_slow { Outcome::Failed } else { Outcome::Passed };
        Report::new(vec![TestResult::new("host_to_gpu", outcome, "as measured")]).into()
    }
}
