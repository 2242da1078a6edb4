//! Recognises other rebooters and drivers among a cluster's workloads, by their names. Pure.

use nodekeeper_core::model::selection::{Labels, Toleration};

/// Each tool, with the endings of its images' names. A mirror changes only the start of a name.
const REBOOTERS: [(&str, &[&str]); 5] = [
    ("kured", &["kured"]),
    (
        "NodeWright",
        &["nodewright/operator", "skyhook/operator", "nodewright-operator", "skyhook-operator"],
    ),
    ("system-upgrade-controller", &["system-upgrade-controller"]),
    ("the Bottlerocket update operator", &["bottlerocket-update-operator", "brupop-agent"]),
    ("the Flatcar update operator", &["flatcar-linux-update-operator"]),
];

/// A DaemonSet or a Deployment.
#[derive(Default)]
pub struct Workload {
    pub namespace: String,
    pub name: String,
    pub images: Vec<String>,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Driver {
    Gpu,
    Nic,
    DevicePlugin,
}

impl Workload {
    pub fn title(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// The names of the workload's images, and its own.
    fn names(&self) -> impl Iterator<Item = &str> {
        self.images.iter().map(|image| repository(image)).chain([self.name.as_str()])
    }

    /// Whether one of the names ends with `ending` as a whole word.
    fn is_called(&self, ending: &str) -> bool {
        let mut starts = self.names().filter_map(|name| name.strip_suffix(ending));
        starts.any(|start| start.is_empty() || start.ends_with(['/', '-']))
    }

    fn mentions(&self, words: &[&str]) -> bool {
        self.names().any(|name| words.iter().any(|word| name.contains(word)))
    }

    pub fn rebooter(&self) -> Option<&'static str> {
        let known =
            REBOOTERS.iter().find(|(_, names)| names.iter().any(|name| self.is_called(name)));
        known.map(|(tool, _)| *tool)
    }

    pub fn driver(&self) -> Option<Driver> {
        if self.mentions(&["mofed", "ofed-driver", "doca-driver"]) {
            Some(Driver::Nic)
        } else if self.is_called("nvidia/driver") || self.mentions(&["nvidia-driver", "gpu-driver"])
        {
            Some(Driver::Gpu)
        } else if self.mentions(&["device-plugin", "rdma-shared-d"])
            && self.mentions(&["nvidia", "gpu", "mellanox", "rdma", "sriov", "efa-"])
        {
            Some(Driver::DevicePlugin)
        } else {
            None
        }
    }
}

/// An image's name without its tag or digest. A colon before the last slash belongs to a port.
fn repository(image: &str) -> &str {
    let name = image.split_once('@').map_or(image, |(name, _)| name);
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(name, _)| name)
}

#[test]
fn a_workload_is_known_by_its_name_or_its_image() {
    let cases = [
        ("x", "mirror.example:5000/kubereboot/kured", Some("kured"), None),
        ("x", "nvidia/skyhook/operator:v1@sha256:00", Some("NodeWright"), None),
        ("prod-kured", "x", Some("kured"), None),
        ("kured-exporter", "web:kured", None, None),
        ("x", "nvidia/driver:580", None, Some(Driver::Gpu)),
        ("x", "nvidia/mellanox/doca-driver:25", None, Some(Driver::Nic)),
        ("x", "nvidia/k8s-device-plugin:1", None, Some(Driver::DevicePlugin)),
        ("rdma-shared-dp-ds", "x", None, Some(Driver::DevicePlugin)),
        ("usb-device-plugin", "csi/driver:1", None, None),
    ];
    for (name, image, rebooter, driver) in cases {
        let workload =
            Workload { name: name.into(), images: vec![image.into()], ..Workload::default() };
        assert_eq!((workload.rebooter(), workload.driver()), (rebooter, driver), "{name} {image}");
    }
}
