//! What NodeWright's public packages rely on, each shown by a small package of our own. Where a
//! package in our own format could rely on the same, it is tested too.

use std::fs;
use std::os::unix::fs::symlink;

use rig::{Machine, Process, assert_mentions, built, needs_mounts, package};
use serde_json::{Value, json};

use crate::sources::{sourced, step, take_trace, write_nodewright};

/// Writes the NodeWright package `p`, with one script for each of these modes. What a script prints
/// goes to the trace. A work mode that is given no check gets one that passes.
pub fn write_scripts(machine: &Machine, scripts: &[(&str, &str)]) {
    write_nodewright(machine, "p", "1.0.0", json!({}));
    let mut modes = json!({"apply": []});
    let mut add = |mode: &str, script: &str| {
        let text = format!("#!/bin/bash\nset -eu\n{{\n{script}\n}} >> \"$MACHINE/trace\"\n");
        machine.write(&format!("p/skyhook_dir/{mode}.sh"), text);
        modes[mode] = json!([step(&format!("{mode}.sh"), &[], json!({}))]);
    };
    for (mode, _) in scripts.iter().filter(|(mode, _)| !mode.ends_with("-check")) {
        add(&format!("{mode}-check"), "true");
    }
    for (mode, script) in scripts {
        add(mode, script);
    }
    machine.edit_json("p/config.json", |config| config["modes"] = modes);
}

fn from_folder(extra: Value) -> [Value; 1] {
    sourced("1.0.0", json!({"path": "p"}), extra)
}

#[test]
fn what_config_writes_into_configmaps_lasts_for_its_job_and_no_longer() {
    let machine = Machine::new();
    let list = "echo $(ls configmaps) $(cat configmaps/*)";
    let write = format!("{list}; cp configmaps/intent configmaps/profile; rm configmaps/shipped");
    write_scripts(
        &machine,
        &[("config", &write), ("config-check", list), ("post-interrupt-check", list)],
    );
    machine.write("p/configmaps/shipped", "s\n");
    let reboot = json!({"type": "reboot"});
    let mut daemon = machine.daemon();
    for intent in ["fast", "safe"] {
        let config = json!({"intent": format!("{intent}\n")});
        machine.submit(&from_folder(
            json!({"config": config, "interrupt": reboot, "configInterrupts": {"*": reboot}}),
        ));
        daemon = machine.perform_reboot(1, daemon);
        machine.await_done();
        let written = format!("intent profile {intent} {intent}");
        assert_eq!(
            take_trace(&machine),
            format!("intent shipped {intent} s, {written}, reboot, {written}")
        );
    }
}

#[test]
fn a_job_that_takes_over_keeps_the_files_of_the_stages_that_it_does_not_repeat() {
    let machine = Machine::new();
    write_scripts(
        &machine,
        &[
            ("config", "echo made > configmaps/profile; echo config"),
            ("post-interrupt-check", "cat configmaps/profile"),
        ],
    );
    let [first] = from_folder(json!({"interrupt": {"type": "service", "services": ["s"]}}));
    let second = |run| package("q", &[], json!({"attempts": 1, "stages": {"apply": {"run": run}}}));
    machine.apply(&[first.clone(), second("false")]).exited(1);
    machine.apply(&[first, second("true")]).exited(0);
    assert_eq!(take_trace(&machine), "config, restart s, made");
}

#[test]
fn each_stage_of_a_nodewright_package_has_its_files_and_each_job_a_clean_copy() {
    let machine = Machine::new();
    let show = "echo $(cat payload notes) $(ls -d build 2>/dev/null)";
    let damage = format!("{show}; rm payload; echo changed > notes; mkdir -p build");
    write_scripts(&machine, &[("apply", &damage), ("config", &damage), ("uninstall", show)]);
    machine.write("p/payload", "payload\n");
    machine.write("p/notes", "as sent\n");
    machine.apply(&from_folder(json!({}))).exited(0);
    assert_eq!(take_trace(&machine), "payload as sent, payload as sent build");
    machine.remove("p");
    machine.apply(&from_folder(json!({"config": {"a": "b"}}))).exited(0);
    // An older agent has kept no original, so what is left of the package becomes one.
    machine.write("state/content/1/files/payload", "left\n");
    machine.remove("state/content/1/original");
    machine.apply(&from_folder(json!({"uninstall": true}))).exited(0);
    assert_eq!(take_trace(&machine), "payload as sent, left changed build");
}

#[test]
fn the_resource_id_changes_only_in_its_generation_and_version() {
    let machine = Machine::new();
    let show =
        r#"echo "$SKYHOOK_RESOURCE_ID"; touch "$SKYHOOK_ROOT_DIR/kept" "$SKYHOOK_LOG_DIR/log""#;
    let uninstall = format!("test -e \"$SKYHOOK_ROOT_DIR/kept\"; {show}");
    write_scripts(&machine, &[("config", show), ("uninstall", &uninstall)]);
    let source = json!({"path": "p"});
    for (version, extra) in
        [("1.0.0", json!({})), ("1.1.0", json!({})), ("1.1.0", json!({"uninstall": true}))]
    {
        machine.apply(&sourced(version, source.clone(), extra)).exited(0);
    }
    let ids = machine.trace();
    let resource = ids[0].strip_suffix("-1_p_1.0.0").unwrap();
    assert!(resource.starts_with("r-") && resource.len() == "r-".len() + 36, "{resource}");
    assert_eq!(ids[1..], [format!("{resource}-2_p_1.1.0"), format!("{resource}-3_p_1.1.0")]);
}

#[test]
fn a_link_in_root_dir_is_copied_as_its_content_unless_it_leaves_the_package() {
    let machine = Machine::new();
    write_scripts(&machine, &[("apply", "true")]);
    machine.write("p/profiles/common/tuned.conf", "shared");
    let overlay = machine.path(&format!("p/root_dir{}", machine.path("etc").display()));
    fs::create_dir_all(&overlay).unwrap();
    let top = "../".repeat(machine.path("etc").components().count());
    symlink(format!("{top}profiles/common/tuned.conf"), overlay.join("file")).unwrap();
    symlink(format!("{top}profiles/common"), overlay.join("folder")).unwrap();
    symlink(machine.path("kmsg"), overlay.join("outside")).unwrap();
    symlink(".", overlay.join("circle")).unwrap();
    // The FIFO stands in for /dev/null, which a masked unit links to.
    fs::write(overlay.join("masked"), "unit").unwrap();
    nix::unistd::mkfifo(&machine.path("device"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    fs::create_dir(machine.path("etc")).unwrap();
    symlink(machine.path("device"), machine.path("etc/masked")).unwrap();

    machine.apply(&from_folder(json!({}))).exited(0);
    let is_link = |name: &str| machine.path("etc").join(name).is_symlink();
    assert_eq!(["file", "folder", "masked"].map(is_link), [false; 3]);
    assert_eq!(["outside", "circle"].map(is_link), [true; 2]);
    let read = |name: &str| machine.read(&format!("etc/{name}"));
    assert_eq!(["file", "folder/tuned.conf", "masked"].map(read), ["shared", "shared", "unit"]);
    assert!(!machine.path("device").is_file());
}

#[test]
fn a_package_whose_modes_have_only_checks_runs_them() {
    let machine = Machine::new();
    write_scripts(&machine, &[("apply-check", "echo apply"), ("config-check", "echo config")]);
    machine.apply(&from_folder(json!({}))).exited(0);
    assert_eq!(take_trace(&machine), "apply, config");
}

#[test]
fn output_that_passes_through_another_process_is_kept_even_if_the_step_fails() {
    // The delay makes sure that `tee` is still at work when the script has exited.
    let script =
        |code| format!("#!/bin/bash\nexec > >(sleep 0.2; tee log)\necho last words\nexit {code}");
    for code in [0, 1] {
        let own = json!({"attempts": 1, "stages": {"apply": {"run": script(code)}}});
        for packages in [from_folder(json!({})), [package("p", &[], own)]] {
            let machine = Machine::new();
            write_scripts(&machine, &[("apply", "true")]);
            machine.write("p/skyhook_dir/apply.sh", script(code));
            machine.apply(&packages).exited(code);
            assert_mentions(&machine.run("logs p").exited(0).stdout, &["last words"]);
        }
    }
}

#[test]
fn each_job_of_our_own_package_has_its_files_and_what_steps_have_added() {
    let machine = Machine::new();
    let run = |script: &str| json!({"run": format!("cd \"$NODEKEEPER_PACKAGE_DIR\"; {script}")});
    let show = run(r#"echo $(cat *.txt) >> "$MACHINE/trace""#);
    let apply = run("rm a.txt; echo B > b.txt; echo c > c.txt");
    let stages = json!({"apply": apply, "config": show, "uninstall": show});
    machine.write("p/package.yaml", json!({"stages": stages}).to_string());
    machine.write("p/a.txt", "a\n");
    machine.write("p/b.txt", "b\n");
    machine.apply(&from_folder(json!({}))).exited(0);
    machine.apply(&from_folder(json!({"uninstall": true}))).exited(0);
    assert_eq!(take_trace(&machine), "B c, a b c");
}

#[test]
fn systemd_is_reloaded_before_services_are_restarted() {
    let interrupt = json!({"interrupt": {"type": "service", "services": ["nvidia-*", "a"]}});
    for packages in [from_folder(interrupt.clone()), [package("p", &["apply"], interrupt)]] {
        let machine = Machine::new();
        machine.set_systemd_state("running");
        let command = json!([machine.path("bin/systemctl"), "try-restart"]);
        machine.configure(json!({"maintenance": {"serviceCommand": command}}));
        write_scripts(&machine, &[("apply", "echo p apply")]);
        machine.apply(&packages).exited(0);
        assert_eq!(
            take_trace(&machine),
            "p apply, systemctl daemon-reload, systemctl try-restart a nvidia-*"
        );
    }
}

/// Runs `script` where the machine's folder `state` is mounted `noexec`, and every mount is shared as
/// it is under systemd. `$0` is the agent.
fn with_noexec_state(machine: &Machine, script: &str) {
    let setup = "mkdir state mnt; mount --bind state state; mount -o remount,bind,noexec,nosuid state; mount --make-rshared /";
    let mut command = machine.program("unshare");
    command.args(["--mount", "--propagation=private", "sh", "-ec", &format!("{setup}; {script}")]);
    Process::start(command.arg(built("agent"))).finish().exited(0);
}

#[test]
fn packages_run_from_a_noexec_state_folder_which_stays_noexec_on_the_host() {
    if !needs_mounts() {
        return;
    }
    let mount = r#"mount -t tmpfs step "$MACHINE/mnt"; findmnt -no OPTIONS -T . | grep -o nosuid"#;
    let own = format!(
        r#"cp "$NODEKEEPER_PACKAGE_DIR/helper" .; {{ ./helper; "$NODEKEEPER_PACKAGE_DIR/helper"; {mount}; }} >> "$MACHINE/trace""#
    );
    let apply = r#""$0" apply -f rollout.yaml"#;
    let operated = r#"SKYHOOK_DATA_DIR=p SKYHOOK_ROOT_DIR=$PWD/records SKYHOOK_LOG_DIR=$PWD/logs "$0" nodewright apply / "$PWD/state/copy""#;
    // What a NodeWright package mounts ends with its step, as it does in a pod.
    for (is_own, command, expected) in [
        (true, apply, "helper, helper, nosuid, step, noexec"),
        (false, apply, "helper, nosuid, noexec"),
        (false, operated, "helper, nosuid, noexec"),
    ] {
        let machine = Machine::new();
        write_scripts(&machine, &[("apply", &format!("./helper; {mount}"))]);
        if is_own {
            machine.write("p/package.yaml", json!({"stages": {"apply": {"run": own}}}).to_string());
        }
        machine.write("p/helper", "#!/bin/sh\necho helper");
        machine.chmod("p/helper", 0o755);
        machine.write_rollout(&from_folder(json!({})));
        let report = r#"{ findmnt -no SOURCE -M "$PWD/mnt" || true; findmnt -no OPTIONS -M "$PWD/state" | grep -o noexec; } >> trace"#;
        with_noexec_state(&machine, &format!("{command}; {report}"));
        assert_eq!(take_trace(&machine), expected);
    }
}

#[test]
fn a_service_command_that_may_not_reload_systemd_still_restarts() {
    let machine = Machine::new();
    machine.set_systemd_state("running");
    let only_restarts = r#"[ "$2" = restart ] && exec "$@""#;
    let systemctl = machine.path("bin/systemctl");
    let command = json!(["sh", "-c", only_restarts, "sudo", systemctl, "restart"]);
    machine.configure(json!({"maintenance": {"serviceCommand": command}}));
    let interrupt = json!({"interrupt": {"type": "service", "services": ["a"]}});
    machine.apply(&[package("p", &["apply"], interrupt)]).exited(0);
    assert_eq!(take_trace(&machine), "p apply, systemctl restart a");
    assert_mentions(&machine.run("logs").stdout, &["the reload of systemd exited with 1"]);
}
