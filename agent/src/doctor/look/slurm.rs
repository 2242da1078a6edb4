//! Asks `scontrol`.

use crate::config::Config;
use crate::doctor::slurm::SlurmFacts;

/// `None` unless `slurm` is configured.
pub fn slurm_facts(config: &Config) -> Option<SlurmFacts> {
    let scheduler = config.slurm_scheduler()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let asked = runtime
        .map(|it| it.block_on(async { tokio::join!(scheduler.configuration(), scheduler.node()) }));
    let (config, node) =
        asked.unwrap_or_else(|error| (Err(error.to_string()), Err(error.to_string())));
    Some(SlurmFacts { config, node: node.map(drop) })
}
