//! What `packaging/build` makes, and the two ways of `cargo install`.

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::rig::{Machine, Process, allow_slow_waits, assert_mentions, packaged, repository};

#[track_caller]
fn output(command: &mut Command) -> String {
    Process::start(command).finish().exited(0).stdout
}

#[track_caller]
fn runs_the_readme_job(agent: &Path) {
    let machine = Machine::new();
    fs::copy(repository().join("examples/hello.yaml"), machine.path("hello.yaml")).unwrap();
    let printed = output(machine.program(agent).args(["apply", "-f", "hello.yaml"]));
    assert_mentions(&printed, &["install hello 1.0", "verify  complete"]);
}

#[test]
#[ignore = "needs tests/run --all"]
fn the_binary_runs_on_glibc_2_28() {
    let symbols = output(Command::new("objdump").arg("--dynamic-syms").arg(packaged("/agent")));
    let minor = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok();
    assert!(
        (17..=28).contains(&symbols.split("GLIBC_2.").skip(1).filter_map(minor).max().unwrap())
    );

    let old = repository().join("target/glibc/x86_64-conda-linux-gnu/sysroot/lib64");
    let machine = Machine::new();
    let mut loader = machine.program(old.join("ld-2.28.so"));
    loader.args(["--inhibit-cache", "--library-path"]).arg(&old).arg(packaged("/agent"));
    let plan = output(
        loader.args(["apply", "--dry-run", "-f"]).arg(repository().join("examples/hello.yaml")),
    );
    assert_mentions(&plan, &["install hello 1.0"]);
    runs_the_readme_job(&packaged("/agent"));
}

#[test]
#[ignore = "needs tests/run --all"]
fn both_packages_carry_the_unit_the_config_completions_and_man_pages() {
    let deb = output(Command::new("dpkg-deb").arg("--contents").arg(packaged(".deb")));
    let database = TempDir::new().unwrap();
    let rpm = output(
        Command::new("rpm").arg("--dbpath").arg(database.path()).arg("-qlp").arg(packaged(".rpm")),
    );
    for listing in [deb, rpm] {
        let files = [
            "bin/agent\n",
            "nodekeeper.service",
            "nodekeeper/config.yaml",
            "completions/agent",
            "/_agent",
            "agent.fish",
            "man1/agent.1.gz",
            "man1/agent-fleet-why.1.gz",
        ];
        assert_mentions(&listing, &files);
        assert!(!listing.contains("/var/") && !listing.contains("supervise"), "{listing}");
    }
}

#[test]
fn bash_completes_public_commands_only() {
    let machine = Machine::new();
    machine.write("config.yaml", "not: valid");
    machine.write("completions", machine.run("completions bash").exited(0).stdout);
    let script = r#". ./completions; COMP_WORDS=(agent s); COMP_CWORD=1; _agent agent s agent; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        output(machine.program("bash").args(["-c", script])),
        "status slurm-check snapshot\n"
    );
}

#[test]
#[ignore = "needs tests/run --all"]
fn cargo_installs_it_from_git_and_from_its_crate() {
    allow_slow_waits();
    let (scratch, builds) = (TempDir::new().unwrap(), repository().join("target/install"));
    let cargo = |arguments: &str| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo
            .args(arguments.split(' '))
            .env("CARGO_TARGET_DIR", &builds)
            .env("CARGO_PROFILE_DEV_DEBUG", "false");
        cargo.current_dir(scratch.path());
        cargo
    };
    let url = format!("file://{}", repository().display());
    output(cargo("install --locked --debug --root=from-git --git").arg(url));
    runs_the_readme_job(&scratch.path().join("from-git/bin/agent"));

    output(
        cargo("package --locked --no-verify --allow-dirty --package=agent")
            .current_dir(repository()),
    );
    let name = format!("agent-{}", env!("CARGO_PKG_VERSION"));
    output(
        Command::new("tar")
            .arg("-xf")
            .arg(builds.join(format!("package/{name}.crate")))
            .current_dir(scratch.path()),
    );
    assert!(scratch.path().join(&name).join("LICENSE").is_file());
    output(cargo("install --locked --debug --root=from-crate --path").arg(name));
    runs_the_readme_job(&scratch.path().join("from-crate/bin/agent"));
}
