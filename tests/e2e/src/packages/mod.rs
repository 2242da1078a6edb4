//! What `packaging/build` makes, and the three sources for `cargo install`.

mod arm64;

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rig::{Machine, Process, allow_slow_waits, assert_mentions, built, packaged, repository};
use tempfile::TempDir;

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

/// `symbols` is a listing of a binary's dynamic symbols.
#[track_caller]
fn assert_needs_glibc_2_28_at_most(symbols: &str) {
    let minor = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u32>().ok();
    assert!(
        (17..=28).contains(&symbols.split("GLIBC_2.").skip(1).filter_map(minor).max().unwrap())
    );
}

#[test]
#[ignore = "needs tests/run --all"]
fn the_binary_runs_on_glibc_2_28() {
    let symbols = output(Command::new("objdump").arg("--dynamic-syms").arg(packaged("/agent")));
    assert_needs_glibc_2_28_at_most(&symbols);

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
            "completions/nodekeeper\n",
            "nodekeeper.fish",
            "man1/nodekeeper.1.gz",
            "nodekeeper.service",
            "nodekeeper/config.yaml",
            "completions/agent",
            "/_agent",
            "agent.fish",
            "man1/agent.1.gz",
            "man1/agent-fleet-why.1.gz",
        ];
        assert_mentions(&listing, &files);
        // dpkg-deb shows a link's target, and rpm does not.
        assert!(
            listing.contains("bin/nodekeeper -> agent\n") || listing.contains("bin/nodekeeper\n")
        );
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
        "status selftest slurm-check snapshot\n"
    );
}

#[test]
fn the_name_nodekeeper_runs_completes_and_has_a_man_page() {
    let machine = Machine::new();
    let mut install = machine.program(repository().join("packaging/install"));
    output(install.arg(built("agent")).env("DESTDIR", machine.path("root")));
    runs_the_readme_job(&machine.path("root/usr/bin/nodekeeper"));

    // bash-completion loads only the file that has the command's name.
    let script = r#". root/usr/share/bash-completion/completions/nodekeeper
        function=$(complete -p nodekeeper | sed 's/.*-F \([^ ]*\).*/\1/')
        COMP_WORDS=(nodekeeper fleet wh); COMP_CWORD=2
        $function nodekeeper wh fleet; echo "${COMPREPLY[@]}""#;
    assert_eq!(output(machine.program("bash").args(["-c", script])), "why\n");

    let shared = |name: &str| machine.read(&format!("root/usr/share/{name}"));
    assert!(shared("zsh/site-functions/_agent").starts_with("#compdef agent nodekeeper\n"));
    assert_mentions(&shared("fish/vendor_completions.d/nodekeeper.fish"), &["--wraps agent"]);
    let page = shared("man/man1/nodekeeper.1");
    let target = page.trim().strip_prefix(".so ").unwrap();
    assert_mentions(&shared(&format!("man/{target}")), &[".TH agent 1"]);
}

/// Runs cargo in a folder outside the checkout.
struct Cargo(TempDir);

impl Cargo {
    fn new() -> Self {
        allow_slow_waits();
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// The command reuses the dependencies that are compiled in the checkout's target/. Its own
    /// results go elsewhere, so it does not replace the binary that other tests are running.
    fn command(&self, arguments: &str) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(arguments.split(' ')).current_dir(self.0.path());
        cargo.env("CARGO_BUILD_BUILD_DIR", repository().join("target"));
        cargo.env("CARGO_TARGET_DIR", self.path("target"));
        cargo.env("CARGO_PROFILE_DEV_DEBUG", "false").env("CARGO_INCREMENTAL", "0");
        cargo
    }

    /// Runs `cargo install` with these arguments, and the README's job with what it installed.
    #[track_caller]
    fn assert_installs(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        let mut install = self.command("install --locked --debug --root=installed");
        print!("{}", Process::start(install.args(arguments)).finish().exited(0).stderr);
        runs_the_readme_job(&self.path("installed/bin/agent"));
    }
}

#[test]
#[ignore = "needs tests/run --all"]
fn cargo_installs_the_agent_from_a_path() {
    Cargo::new().assert_installs([Path::new("--path"), &repository().join("agent")]);
}

/// This installs the last commit, not the working tree.
#[test]
#[ignore = "needs tests/run --all"]
fn cargo_installs_the_agent_from_git() {
    Cargo::new().assert_installs(["--git", &format!("file://{}", repository().display())]);
}

#[test]
#[ignore = "needs tests/run --all"]
fn cargo_installs_the_agent_from_the_packaged_crates() {
    let cargo = Cargo::new();
    let mut package = cargo.command("package --workspace --locked --no-verify --allow-dirty");
    output(package.current_dir(repository()));

    let suffix = concat!("-", env!("CARGO_PKG_VERSION"));
    let mut arguments = vec![format!("--path=agent{suffix}")];
    for entry in cargo.path("target/package").read_dir().unwrap() {
        let archive = entry.unwrap().path();
        let file = archive.file_name().unwrap().to_str().unwrap();
        let Some(folder) = file.strip_suffix(".crate") else { continue };
        output(Command::new("tar").arg("-xf").arg(&archive).current_dir(cargo.path("")));
        let unpacked = cargo.path(folder);
        if fs::read_to_string(unpacked.join("Cargo.toml")).unwrap().contains("publish = false") {
            continue;
        }
        assert!(unpacked.join("LICENSE").is_file(), "{file} has no LICENSE");
        // The agent asks the registry for our other crates. A patch gives it these instead.
        let name = folder.strip_suffix(suffix).unwrap();
        if name != "agent" {
            arguments
                .push(format!("--config=patch.crates-io.{name}.path='{}'", unpacked.display()));
        }
    }
    cargo.assert_installs(arguments);
}

#[test]
#[ignore = "needs tests/run --all"]
fn the_readme_builds_an_agent_that_runs_its_job_and_refuses_what_was_left_out() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    let command = readme.lines().find_map(|line| line.strip_prefix("cargo run ")).unwrap();
    let flags = command.strip_suffix(" -- apply -f examples/hello.yaml").unwrap();
    let cargo = Cargo::new();
    output(cargo.command(&format!("build --locked {flags}")).current_dir(repository()));
    let agent = cargo.path("target/quick/agent");
    runs_the_readme_job(&agent);

    // A node that ignored its cluster or its lock server would take slots outside the budget.
    let machine = Machine::new();
    let image = "{name: p, version: '1', source: {image: registry.example/p}}";
    let header = "apiVersion: nodekeeper.dev/v1alpha1, kind: Rollout, metadata: {name: r}";
    for (text, arguments) in [
        ("kubernetes: {}".to_owned(), ["config", "validate", "--config"]),
        ("fleetLock: {url: 'http://locks.example'}".to_owned(), ["config", "validate", "--config"]),
        (format!("{{{header}, spec: {{packages: [{image}]}}}}"), ["apply", "--dry-run", "-f"]),
    ] {
        machine.write("remote.yaml", text);
        let mut command = machine.program(&agent);
        let refusal =
            Process::start(command.args(arguments).arg("remote.yaml")).finish().exited(64);
        assert_mentions(&refusal.stderr, &["remote.yaml", "--no-default-features"]);
    }
}
