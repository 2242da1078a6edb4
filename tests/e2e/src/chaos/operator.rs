//! An operator who goes by the codes in `agent fleet why`, and what a fleet at rest looks like.

use serde_json::Value;

use super::fleet::{BROKEN_VERSION, Fleet, GPUS};

/// Answers what one node waits for. Each look is at the next node.
pub fn look(fleet: &mut Fleet, looks: usize) {
    let index = looks % fleet.nodes.len();
    let why = fleet.cluster.fleet(&format!("why {} -o json", fleet.nodes[index].host.name)).json();
    let rows = why["rollouts"].as_array().unwrap();
    let mut codes: Vec<_> = rows.iter().filter_map(|row| row["code"].as_str()).collect();
    if codes.is_empty() && why["needsPerson"].is_string() {
        codes.push("needs_operator");
    }
    if codes.is_empty() && why["quarantine"].is_object() {
        codes.push("quarantined");
    }
    for code in codes {
        answer(fleet, index, code);
    }
}

fn answer(fleet: &mut Fleet, index: usize, code: &str) {
    let node = &fleet.nodes[index];
    let has_lost_gpu = node.host.read("nvml.json").matches("pci").count() < GPUS;
    match code {
        "job_failed" if fleet.version == BROKEN_VERSION && fleet.has_rollout() => {
            fleet.version = 1;
            fleet.edit_packages();
        }
        "job_failed" => fleet.retry(index),
        "rollout_deleted" => fleet.exempt("abandon", index),
        "lost" | "node_deleted" => fleet.exempt("set-aside", index),
        "not_returned" => fleet.exempt("return-to-service", index),
        "paused" => drop(fleet.cluster.fleet("resume r")),
        "untolerated_taint" if node.has_others_taint => {
            fleet.nodes[index].has_others_taint = false;
            fleet.write_taints(index);
        }
        "hardware_lost" | "needs_operator" | "quarantined" if has_lost_gpu => {
            fleet.power_off(index);
            fleet.nodes[index].host.set_gpus(GPUS);
        }
        _ if node.boots_at.is_some() => {}
        "hardware_lost" => fleet.request_reboot(index),
        "needs_operator" | "repairs_stopped" => drop(node.host.run("accept")),
        "quarantined" => drop(fleet.cluster.fleet(&format!("release {}", node.host.name))),
        _ => {}
    }
}

/// The error says what shows that the fleet is not at rest yet.
pub fn check_at_rest(fleet: &Fleet) -> Result<(), String> {
    let require = |holds: bool, what: String| if holds { Ok(()) } else { Err(what) };
    let rollout = fleet.rollout();
    let is_complete = rollout["status"]["phase"] == "complete"
        && rollout["status"]["observedGeneration"] == rollout["metadata"]["generation"];
    require(rollout.is_null() || is_complete, format!("the Rollout is {}", rollout["status"]))?;
    let ledger = fleet.cluster.api.get("/apis/nodekeeper.dev/v1alpha1/slotledgers/slots");
    let is_empty = |key: &str| ledger["spec"][key].as_array().is_none_or(Vec::is_empty);
    require(
        is_empty("slots") && is_empty("setAside"),
        format!("the ledger is {}", ledger["spec"]),
    )?;

    let log = fleet.log();
    for node in &fleet.nodes {
        let (name, object) = (node.host.name, fleet.cluster.node(node.host.name));
        require(node.boots_at.is_none(), format!("{name} is off"))?;
        require(object["metadata"]["annotations"].is_null(), format!("{name} has annotations"))?;
        let is_cordoned = object["spec"]["unschedulable"] == true;
        require(is_cordoned == node.has_others_cordon, format!("{name} has the wrong cordon"))?;

        let last_step = log.lines().rfind(|line| {
            line.starts_with(&format!("{name} flash"))
                || line.starts_with(&format!("{name} finished"))
        });
        let is_selected = !rollout.is_null() && object["metadata"]["labels"]["pool"].is_string();
        let has_version = last_step == Some(&format!("{name} finished {}", fleet.version));
        require(!is_selected || has_version, format!("the last step was {last_step:?}"))?;

        let view = node.host.status()["maintenance"].take();
        let is_idle = ["job", "request", "needsPerson", "quarantine"]
            .iter()
            .all(|key| view[key] == Value::Null);
        require(is_idle, format!("{name} says {view}"))?;
    }
    Ok(())
}
