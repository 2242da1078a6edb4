//! What earlier builds have stored, opened by today's. `tests/fixtures` has it.

mod cluster;
mod fixture;
mod released;
mod state_folder;
