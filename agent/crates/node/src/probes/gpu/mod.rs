pub mod bus;
pub mod child;
pub mod error;
pub mod holders;
pub mod library;
pub mod nvml;
pub mod raw;
pub mod read;
