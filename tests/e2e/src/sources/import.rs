//! `agent import`, which converts NodeWright's resources to Rollouts.

use crate::rig::{Machine, assert_mentions};

const RESOURCE: &str = "
apiVersion: skyhook.nvidia.com/v1alpha1
kind: Skyhook
metadata: {name: tune, annotations: {skyhook.nvidia.com/pause: 'true'}}
spec:
  nodeSelectors: {matchLabels: {pool: h100}}
  additionalTolerations: [{key: dedicated, operator: Exists}]
  deploymentPolicy: careful
  podNonInterruptLabels: {matchLabels: {job: training}}
  priority: 50
  runtimeRequired: true
  drainConfig: {force: false, timeout: 1h, gracePeriod: 30s}
  packages:
    base:
      version: 1.2.0
      image: images.example/base
      interrupt: {type: noop}
    tuning:
      version: 2.0.0
      image: images.example/tuning
      containerSHA: sha256:1111111111111111111111111111111111111111111111111111111111111111
      dependsOn: {base: 1.2.0}
      configMap: {grub.conf: \"hugepages=1\\n\"}
      interrupt: {type: reboot}
      configInterrupts: {'sysctl*': {type: restartAllServices}}
      env: [{name: LEVEL, value: '3'}, {name: TOKEN, valueFrom: {secretKeyRef: {name: s, key: k}}}]
      resources: {cpuLimit: 1}
";

const POLICY: &str = "---
kind: DeploymentPolicy
metadata: {name: careful}
spec:
  default: {budget: {percent: 10}}
  compartments:
  - {name: bulk, selector: {matchLabels: {a: b}}, budget: {count: 9}, strategy: {exponential: {growthFactor: 3, safetyLimit: 50}}}
  - {name: prod, selector: {matchLabels: {c: d}}, budget: {count: 0}, strategy: {fixed: {initialBatch: 1}}}
";

#[test]
fn a_resource_becomes_a_rollout_and_what_is_lost_is_listed() {
    let machine = Machine::new();
    machine.write("old.yaml", RESOURCE);
    assert_mentions(
        &machine.run("import -f old.yaml").exited(64).stderr,
        &["old.yaml", "DeploymentPolicy careful"],
    );
    machine.write("old.yaml", format!("{RESOURCE}{POLICY}"));
    let imported = machine.run("import -f old.yaml").exited(0);
    insta::assert_snapshot!(format!("{}\n{}", imported.stdout, imported.stderr));
    machine.write("new.yaml", imported.stdout);
    assert_mentions(
        &machine.run("apply --dry-run -f new.yaml").exited(0).stdout,
        &["install base 1.2.0, install tuning 2.0.0", "reboot"],
    );

    let plain =
        RESOURCE.replace("  deploymentPolicy: careful\n", "").replace("{job: training}", "{}");
    machine.write("old.yaml", plain);
    assert!(!machine.run("import -f old.yaml").exited(0).stdout.contains("waitFor"));
    assert_eq!(
        machine.run("import -f old.yaml -o json").exited(0).json()["rollouts"][0]["spec"]["budget"]
            ["percent"],
        100
    );
}
