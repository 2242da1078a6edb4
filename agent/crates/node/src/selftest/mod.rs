//! Runs a self-test: the built-in one, and then the site's commands. `agent selftest` does that in its
//! own process, and a job in a step.
//!
//! | Module | Does |
//! |---|---|
//! | `built_in` | runs the CUDA process under a deadline |
//! | [`process`] | is that process, which puts the `load` on each GPU through `cuda` and `kernels.ptx` |
//! | `command` | runs one of the site's commands |

mod built_in;
mod command;
mod cuda;
mod load;
pub mod lock;
pub mod process;
pub mod progress;
mod topology;

use std::path::{Path, PathBuf};
use std::time::Duration;

use nodekeeper_core::health::gpu::facts::NvmlFacts;
use nodekeeper_core::health::settings::HealthSettings;
use nodekeeper_core::selftest::judge;
use nodekeeper_core::selftest::measurement::{Measurements, Stop};
use nodekeeper_core::selftest::result::{Outcome, Report, Run, Speed, TestResult};
use nodekeeper_core::selftest::settings::SelfTestSettings;
use nodekeeper_core::selftest::subject::{self, Subjects};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use self::built_in::BuiltIn;
use self::progress::{OnProgress, Progress};
use crate::host::Host;
use crate::probes::gpu::probe::NvmlProbe;
use crate::probes::gpu::{bus, library};
use crate::probes::prober::Prober;
use crate::probes::{hardware_file, machine};

const CUDA_FILE: &str = "libcuda.so.1";
/// How often the built-in test looks for another process on the GPUs.
const BUSY_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// All that a self-test needs to know. A step reads it from its folder.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SelfTest {
    pub settings: SelfTestSettings,
    pub health: HealthSettings,
    pub host: Host,
    pub state_dir: PathBuf,
}

impl SelfTest {
    /// The same test for a step, which runs on the host, where a pod's paths mean nothing.
    pub(crate) fn for_step(&self) -> Self {
        let mut test = self.clone();
        let libraries = [&mut test.settings.cuda_library, &mut test.health.nvml_library];
        for library in libraries.into_iter().flatten() {
            if let Ok(on_host) = library.strip_prefix(&self.host.root) {
                *library = Path::new("/").join(on_host);
            }
        }
        test.host = if self.host.is_real() {
            Host::default()
        } else {
            Host { root: "/".into(), ..test.host }
        };
        test
    }

    /// Once `stop` completes, this ends whatever is running, and returns the output of `stop`.
    /// `on_failure` gets the results so far while they hold a failure, so that it outlasts a stop.
    pub async fn run<T>(
        &self,
        on_progress: OnProgress<'_>,
        on_failure: &dyn Fn(Run),
        stop: impl Future<Output = T>,
    ) -> Result<Run, T> {
        let mut stop = std::pin::pin!(stop);
        let mut probe = NvmlProbe::new(Prober::lock_file(&self.state_dir));
        let bus = bus::read(&self.host.sysfs);
        let why_not_run = |nvml: &NvmlFacts| {
            subject::unreadable(nvml, &bus).or_else(|| subject::busy_gpu(nvml, 0).map(judge::busy))
        };
        let nvml = unless(&mut stop, self.read_nvml(&mut probe)).await?;
        if let Some(not_run) = why_not_run(&nvml) {
            return Ok(Report::new(vec![not_run]).into());
        }
        let product = machine::product(&self.host.sysfs);
        let subjects = Subjects::of(&nvml, &bus, &self.health, product.as_deref());
        let (mut tests, speeds) = if self.settings.built_in {
            unless(&mut stop, self.built_in(&subjects, &mut probe, on_progress, on_failure)).await?
        } else {
            Default::default()
        };
        for command in &self.settings.commands {
            // More load could hang on a GPU that has failed, and would not change the result.
            if tests.iter().any(|test| test.result == Outcome::Failed) {
                break;
            }
            let nvml = unless(&mut stop, self.read_nvml(&mut probe)).await?;
            if let Some(not_run) = why_not_run(&nvml) {
                tests.push(not_run);
                break;
            }
            on_progress(Progress::Command(&command.name));
            tests.extend(command::run(command, &self.host, &subjects.gpus, &mut stop).await?);
        }
        Ok(Run { report: Report::new(tests), models: subjects.models(), speeds })
    }

    async fn built_in(
        &self,
        subjects: &Subjects,
        probe: &mut NvmlProbe,
        on_progress: OnProgress<'_>,
        on_failure: &dyn Fn(Run),
    ) -> (Vec<TestResult>, Vec<Speed>) {
        let gpus = &subjects.for_cuda();
        if gpus.is_empty() {
            return (subjects.left_out.clone(), Vec::new());
        }
        // A file that cannot be read makes the node's verdict unknown, and says so there.
        let record = hardware_file::load(&self.state_dir, None).unwrap_or_default().self_tests;
        let judge = |measured: &Measurements| {
            let (tests, speeds) = judge::results(gpus, measured, &record);
            ([subjects.left_out.clone(), tests].concat(), speeds)
        };
        let before_case = &|measured: &Measurements, progress: Progress<'_>| {
            let (tests, speeds) = judge(measured);
            let report = Report::new(tests);
            if report.result == Outcome::Failed {
                on_failure(Run { report, models: subjects.models(), speeds });
            }
            on_progress(progress);
        };
        on_progress(Progress::Starting);
        let (library, timeout) = (&self.cuda_library(), self.settings.timeout.get());
        let test = BuiltIn { library, sysfs: &self.host.sysfs, gpus, timeout, before_case };
        let mut measured = test.run(self.other_work(probe)).await;
        probe.stop().await;
        // Work that began since the last look may have slowed the last copies.
        if measured.stop.is_none() {
            measured.stop = subject::busy_gpu(&self.read_nvml(probe).await, 0).map(Stop::Busy);
        }
        judge(&measured)
    }

    /// Completes once a GPU has a process besides the built-in test's own.
    async fn other_work(&self, probe: &mut NvmlProbe) -> Stop {
        loop {
            sleep(BUSY_POLL_INTERVAL).await;
            if let Some(gpu) = subject::busy_gpu(&self.read_nvml(probe).await, 1) {
                return Stop::Busy(gpu);
            }
        }
    }

    async fn read_nvml(&self, probe: &mut NvmlProbe) -> NvmlFacts {
        probe.read(&self.health, &self.host).await
    }

    /// libcuda comes with the driver, as NVML does, and must match the same kernel module.
    fn cuda_library(&self) -> PathBuf {
        if let Some(configured) = &self.settings.cuda_library {
            return configured.clone();
        }
        if let Some(nvml) = &self.health.nvml_library {
            return nvml.with_file_name(CUDA_FILE);
        }
        let mut beside_nvml =
            library::search(&self.host.root).into_iter().map(|nvml| nvml.with_file_name(CUDA_FILE));
        beside_nvml.find(|path| path.exists()).unwrap_or_else(|| CUDA_FILE.into())
    }
}

/// Dropping `work` kills its child process.
async fn unless<T, U>(
    stop: impl Future<Output = T>,
    work: impl Future<Output = U>,
) -> Result<U, T> {
    tokio::select! {
        stopped = stop => Err(stopped),
        done = work => Ok(done),
    }
}
