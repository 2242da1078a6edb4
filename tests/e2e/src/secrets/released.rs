//! What the released agent makes of `secretEnv` and `onTimeout`. `tests/skew` runs this.

use std::path::PathBuf;

use rig::{Cluster, Machine, assert_mentions, built, package};
use serde_json::json;

use super::TOKEN;

#[test]
#[ignore = "needs the released build; use tests/skew"]
fn with_a_released_build_the_new_fields_are_refused() {
    let released = PathBuf::from(std::env::var_os("RELEASED_AGENT").expect("use tests/skew"));
    let cluster = Cluster::start().unwrap();
    let a = cluster.host("a");
    a.install_agent(&released);
    let a = cluster.enrol(a);
    let _controller = cluster.controller();
    a.write("token", TOKEN);
    let secret_env = json!({"TOKEN": {"file": a.path("token")}});
    for (name, field, value) in [("r", "secretEnv", secret_env), ("s", "onTimeout", json!("wait"))]
    {
        let packages = [package("p", &["apply"], json!({field: value}))];
        cluster.create(name, &packages, json!({}));
        cluster.await_why("a", &[&format!("an agent new enough to read the Rollout {name}")]);
        cluster.delete("rollouts", name);

        let machine = Machine::new();
        machine.install_agent(&released);
        assert_mentions(&machine.apply(&packages).exited(64).stderr, &["unknown key", field]);
        machine.install_agent(&built("agent"));
        machine.apply(&packages).exited(0);
        machine.install_agent(&released);
        assert_mentions(&machine.apply(&[package("q", &[], json!({}))]).stderr, &["too new"]);
    }
    assert!(a.trace().is_empty());
}
