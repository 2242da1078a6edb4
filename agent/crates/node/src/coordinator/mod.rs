pub mod background;
pub mod fleet_lock;
pub mod holds;
pub mod requests;
pub mod sentinel;
pub mod settings;
pub mod slurm;
