//! Runs each guide in docs/start against a playground of its own, and tests the playground itself.

mod page;
mod playground;

use std::fs;

use nix::sys::signal::Signal;
use rig::{assert_mentions, http_at, is_alive, repository, rollout, wait_until};
use serde_json::{Value, json};

use playground::Playground;

fn follow(guide: &str) {
    let Some(playground) = Playground::start() else { return };
    let text = fs::read_to_string(repository().join(format!("docs/start/{guide}.md"))).unwrap();
    let steps = page::steps(&text);
    assert!(steps.len() > 3, "{guide} has too few commands");
    for step in steps {
        step.run_in(&playground);
    }
}

#[test]
fn the_tour() {
    follow("playground");
}

#[test]
fn a_first_rollout() {
    follow("first-rollout");
}

#[test]
fn a_bad_driver() {
    follow("bad-driver");
}

#[test]
fn a_bad_gpu() {
    follow("bad-gpu");
}

#[test]
fn watch_only() {
    follow("watch-only");
}

#[test]
fn autoscalers() {
    follow("autoscalers");
}

#[test]
fn gitops() {
    follow("gitops");
}

#[test]
fn the_playground_serves_its_page_runs_no_real_step_and_leaves_nothing_behind() {
    let Some(playground) = Playground::start() else { return };
    let page = http_at(&playground.page(), "GET /");
    assert_mentions(&page, &["200 OK", "gpu-01", "gpu-12", "r3"]);

    let real_code = [
        json!({"stages": {"apply": {"run": "true"}}}),
        json!({"stages": {"apply": {"run": "pretend success; true"}}}),
        json!({"stages": {"apply": {"run": "pretend success\ntrue"}}}),
        json!({"stages": {"postInterrupt": {"run": "pretend success", "check": "true"}}}),
        json!({"needed": "true"}),
        json!({"env": {"PATH": "/tmp"}}),
        json!({"secretEnv": {"PATH": {"file": "/tmp/path"}}}),
        json!({"source": {"path": "/tmp"}}),
    ];
    let apply = |fields: Value| {
        let package = rig::package("p", &[], fields);
        playground.run(&format!("kubectl apply -f - <<'END'\n{}\nEND", rollout("r", &[package])))
    };
    for fields in real_code {
        assert_mentions(&apply(fields).exited(1).stderr, &["playground-only-pretends"]);
    }
    for command in ["agent", "playground on gpu-01"] {
        let refused = playground.run(&format!("{command} apply -f driver.yaml --allow-interrupt"));
        assert_ne!(refused.code, Some(0));
        assert_mentions(&refused.stderr, &["kubectl apply"]);
    }
    let config = playground.run("agent config show").exited(0).stdout;
    for real in [": /proc", ": /sys", ": /dev/kmsg", "systemctl", "nvidia-smi"] {
        assert!(!config.contains(real), "{real} in {config}");
    }

    // Ctrl-C comes while steps are running, since those are outside the playground's process group.
    apply(json!({"stages": {"prepare": {"run": "pretend download"}}})).exited(0);
    wait_until("a step to run", || {
        playground.processes().iter().any(|(_, command)| command.contains("pretend"))
    });
    let processes = playground.processes();
    let (ended, files) = playground.end_with(Signal::SIGINT);
    assert_mentions(&ended.exited(0).stdout, &["has stopped"]);
    assert_eq!(files, [""; 0]);
    assert!(processes.len() > 12 && !processes.iter().any(|(pid, _)| is_alive(*pid)));
}

#[test]
fn a_playground_that_is_interrupted_while_it_starts_leaves_nothing_behind() {
    let Some(playground) = Playground::spawn() else { return };
    wait_until("the API server to start", || {
        playground.processes().iter().any(|(_, command)| command.contains("kube-apiserver"))
    });
    let processes = playground.processes();
    let (ended, files) = playground.end_with(Signal::SIGINT);
    assert_eq!(ended.exited(0).stderr, "");
    assert_eq!(files, [""; 0]);
    assert!(!processes.iter().any(|(pid, _)| is_alive(*pid)));
}
