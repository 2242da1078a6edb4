//! A bad driver's whole life on a mixed fleet, as the person on call sees it.

use rig::{
    Cluster, Host, Machine, Prometheus, Release, Slurm, assert_has, assert_mentions, await_paged,
    merge, package, rollout, wait_for,
};
use serde_json::{Value, json};

use super::{ON_CALL, cluster_with_roles, fleet_as};

const SLURM_HOSTS: [&str; 2] = ["hpc-1", "hpc-2"];
const OLD: &str = "575";
const NEW: &str = "580";

/// The new version does not build on a host that has the file `old-kernel`.
fn driver(version: &str) -> [Value; 1] {
    let run = format!(
        r#"echo "$NODEKEEPER_VERSION" >>"$MACHINE/trace"
        if [ "$NODEKEEPER_VERSION" = {NEW} ] && [ -e "$MACHINE/old-kernel" ]; then
          echo 'dkms: bad return status for module build' >&2; exit 100
        fi"#
    );
    let stages = json!({"apply": {"run": run}});
    let extra = json!({"version": version, "drain": true, "attempts": 1, "stages": stages});
    [package("driver", &[], extra)]
}

/// A machine with eight GPUs, whose agent has only the rights that the chart gives it.
fn confined(cluster: &Cluster, name: &'static str) -> Host {
    let host = cluster.host_on(name, Machine::with_gpus(8));
    host.configure(json!({"kubernetes": {"kubeconfig": cluster.add_node_user(name, name)}}));
    host
}

/// Waits until `agent fleet status` has an item of this kind, and returns the item.
#[track_caller]
fn await_attention(cluster: &Cluster, kind: &str) -> Value {
    wait_for(&format!("`{kind}` in the status"), || {
        let status = fleet_as(cluster, ON_CALL, "status -o json").exited(0).json();
        let item = status["attention"].as_array().unwrap().iter().find(|item| item["kind"] == kind);
        item.cloned().ok_or_else(|| status.to_string())
    })
}

/// The version of each run of `apply` in a node's history.
fn versions_applied(cluster: &Cluster, node: &str) -> Vec<String> {
    let history = fleet_as(cluster, ON_CALL, &format!("history {node} -o json")).exited(0).json();
    let events = history["events"].as_array().unwrap().iter();
    let (mut planned, mut applied) = (&Value::Null, Vec::new());
    for event in events {
        planned = event.pointer("/changes/0/to").unwrap_or(planned);
        if event["stage"] == "apply" && event["state"] == "in_progress" {
            applied.push(planned.as_str().unwrap().to_owned());
        }
    }
    applied
}

#[test]
fn on_call_promotes_a_driver_is_paged_reads_why_and_rolls_back_only_the_changed_nodes() {
    let Some(cluster) = cluster_with_roles() else { return };
    let Some(mut slurm) = Slurm::start_release(Release::V24_11, &Slurm::other_nodes(&SLURM_HOSTS))
    else {
        return;
    };
    let controller = cluster.controller_with("--namespace=nk --listen=127.0.0.1:0");
    let Some(prometheus) = Prometheus::scraping(&controller) else { return };
    let [gpu_1, gpu_2, gpu_3] =
        ["gpu-1", "gpu-2", "gpu-3"].map(|name| cluster.enrol(confined(&cluster, name)));
    let [hpc_1, hpc_2] = SLURM_HOSTS.map(|name| {
        let host = confined(&cluster, name);
        slurm.start_other_node(name);
        slurm.attach_as(&host, name);
        cluster.add_bare_host(host)
    });
    cluster.label("gpu-1", json!({"canary": "yes"}));
    cluster.kubectl("label nodestate hpc-1 canary=yes", "").exited(0);
    gpu_2.write("old-kernel", "");
    cluster.create("driver", &driver(OLD), json!({"budget": {"count": 5}}));
    cluster.await_complete("driver");
    let on_call = |arguments: &str| fleet_as(&cluster, ON_CALL, arguments);
    let run_item = |item: &Value| {
        let words = item["command"].as_str().unwrap().split(' ').skip(2);
        on_call(&words.filter(|word| !word.contains("kubeconfig")).collect::<Vec<_>>().join(" "))
    };

    let change = json!({
        "packages": driver(NEW),
        "budget": {"count": 1},
        "canary": {"nodeSelector": {"matchLabels": {"canary": "yes"}}},
    });
    let mut file = rollout("driver", &[]);
    merge(&mut file["spec"], change.clone());
    cluster.workstation.write("driver.json", file.to_string());
    let plan = on_call("plan -f driver.json").exited(0).stdout;
    assert_mentions(&plan, &["selects 5 nodes", "from 575 to 580", "first: gpu-1, hpc-1"]);

    // Applying new packages is an administrator's right, since they are code.
    cluster.edit("driver", change);
    let promotion = await_attention(&cluster, "promotion");
    assert_mentions(promotion["message"].as_str().unwrap(), &["done (gpu-1, hpc-1)"]);
    let why = on_call("why hpc-2 -o json").exited(0).json();
    assert_has(&why["rollouts"], json!([{"name": "driver", "code": "promotion"}]));
    assert!(prometheus.firing("NodekeeperRolloutHalted").is_empty());
    assert_mentions(&run_item(&promotion).exited(0).stdout, &["revision 2 (driver 580)"]);

    let alert = prometheus.await_firing("NodekeeperRolloutHalted", "gpu-2");
    assert_mentions(alert["annotations"]["runbook_url"].as_str().unwrap(), &["runbook.md#"]);
    on_call("watch driver").exited(1);
    let event = await_paged(&cluster, &controller, "RolloutHalted", "gpu-2");
    assert_mentions(event["message"].as_str().unwrap(), &["`agent fleet rollback driver`"]);
    let failure = await_attention(&cluster, "failed");
    assert_mentions(failure["message"].as_str().unwrap(), &["driver 580", "exit 100"]);
    assert_mentions(&run_item(&failure).exited(0).stdout, &["dkms: bad return status"]);

    // The failed node has been out for two hours when someone gets to it.
    cluster.backdate("slots", 2);
    let rolled_back = on_call("rollback driver --reason=dkms-fails").exited(0).stdout;
    assert_mentions(&rolled_back, &["returns to revision 1 (driver 575)"]);
    on_call("watch driver").exited(0);
    prometheus.await_quiet("NodekeeperRolloutHalted");

    for changed in [&gpu_1, &gpu_2, &hpc_1] {
        assert_eq!(versions_applied(&cluster, changed.name), [OLD, NEW, OLD]);
        assert_eq!(changed.trace(), [OLD, NEW, OLD]);
    }
    for untouched in [&gpu_3, &hpc_2] {
        assert_eq!(versions_applied(&cluster, untouched.name), [OLD]);
        assert_eq!(untouched.trace(), [OLD]);
    }
    let drains =
        |name| slurm.controller_log().matches(&format!("{name} state set to DRAIN")).count();
    assert_eq!(SLURM_HOSTS.map(drains), [3, 1]);

    let audit = on_call("audit driver -o json").exited(0).json();
    let done = |command| json!({"by": ON_CALL, "command": command, "result": "done"});
    assert_has(&audit["commands"], json!([done("promote"), done("rollback")]));
    assert_eq!(audit["commands"][1]["reason"], "dkms-fails");
    let status = wait_for("the fleet to be well, and the cost to be final", || {
        let status = on_call("status -o json").exited(0).json();
        let is_over = status["rollouts"][0]["finishedAt"].is_string()
            && status["causes"]
                .as_array()
                .unwrap()
                .contains(&json!({"cause": "ready", "nodes": 5, "gpus": 40}));
        if is_over { Ok(status) } else { Err(status.to_string()) }
    });
    assert_eq!(status["attention"], json!([]));
    let hours = status["rollouts"][0]["gpuHours"].as_f64().unwrap();
    assert!((16.0..17.0).contains(&hours), "{hours}");
    assert_mentions(&on_call("status").stdout, &[&format!("{hours:.1} GPU-hours")]);
}
