//! nodekeeper says whether a GPU node's hardware is fit for work, and carries the node through
//! maintenance, reboots included. `docs/contribute/architecture.md` is the map of the code.
//!
//! This crate is the binary: the command line, the config, the doctor, the daemon's wiring and HTTP.

mod cli;
mod config;
mod daemon;
mod doctor;
mod web;

fn main() -> std::process::ExitCode {
    // Abort on any panic, because a daemon with a dead thread would look alive. Our release profile
    // does that too, but a build from the published crate does not have that profile.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    cli::main()
}
