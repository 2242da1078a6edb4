//! nodekeeper says whether a GPU node's hardware is fit for work, and carries the node through
//! maintenance, reboots included. `docs/architecture.md` is the map of this crate.

mod cli;
mod config;
mod daemon;
mod doctor;
mod web;

fn main() -> std::process::ExitCode {
    // A daemon with a dead thread would look alive. A build from the published crate does not have
    // our release profile, which aborts by itself.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    cli::main()
}
