pub mod coordinator;
pub mod fleet_lock;
pub mod kubernetes;
pub mod repair;
pub mod report;
pub mod slurm;
pub mod standalone;
