//! A Node of about 10 kB, shaped like that of a GPU machine in a cloud.

use serde_json::{Map, Value, json};

const NODES_IN_A_CLIQUE: usize = 18;
const ZONES: usize = 3;

pub fn new(name: &str, number: usize) -> Value {
    let clique = number / NODES_IN_A_CLIQUE;
    let mut labels: Map<_, _> = (0..45)
        .map(|flag| (format!("feature.node.kubernetes.io/cpu-cpuid.FLAG{flag}"), "true".into()))
        .collect();
    labels.extend([
        ("kubernetes.io/hostname".into(), name.into()),
        ("pool".into(), "gpu".into()),
        ("topology.kubernetes.io/zone".into(), format!("zone-{}", clique % ZONES).into()),
        ("nvidia.com/gpu.clique".into(), format!("clique-{clique:04}").into()),
    ]);
    let image = |index: usize| {
        let name = format!("images.example/team/trainer-{index}");
        json!({"names": [format!("{name}@sha256:{index:064x}"), format!("{name}:2026.12")], "sizeBytes": 9_000_000_000_u64})
    };
    let condition = |kind, status| json!({"type": kind, "status": status, "reason": format!("Kubelet{kind}"), "message": "as the kubelet sees it"});
    let resources =
        json!({"cpu": "192", "memory": "2113461140Ki", "pods": "110", "nvidia.com/gpu": "8"});
    json!({
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels, "annotations": {"node.alpha.kubernetes.io/ttl": "60"}},
        "spec": {"providerID": format!("cloud:///{name}")},
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [
                condition("MemoryPressure", "False"),
                condition("DiskPressure", "False"),
                condition("PIDPressure", "False"),
                condition("Ready", "True"),
                condition("nodekeeper.dev/HardwareReady", "True"),
            ],
            "images": (0..30).map(image).collect::<Vec<_>>(),
        },
    })
}
