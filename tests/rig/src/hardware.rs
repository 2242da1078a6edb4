//! Gives a machine GPUs, RDMA ports and interfaces, laid out as the kernel does it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::{Machine, built, merge};

/// The [`Machine::summary`] of a healthy machine.
pub const NO_FINDING: [&str; 0] = [];

pub fn gpu_address(index: usize) -> String {
    format!("0000:{:02x}:00.0", 0x1a + index)
}

impl Machine {
    pub fn with_gpus(count: usize) -> Self {
        let machine = Self::new();
        symlink(built("libfake_nvml.so"), machine.path("libnvidia-ml.so.1")).unwrap();
        symlink(built("libfake_cuda.so"), machine.path("libcuda.so.1")).unwrap();
        machine.set_cuda(json!({}));
        machine.write("sys/module/nvidia/initstate", "live\n");
        machine.set_gpus(count);
        machine
    }

    /// Eight GPUs and eight ports, with the readings and counters that real ones have.
    pub fn full_size() -> Self {
        const COUNTERS: [&str; 9] = [
            "counters/excessive_buffer_overrun_errors",
            "counters/link_downed",
            "counters/link_error_recovery",
            "counters/local_link_integrity_errors",
            "counters/port_rcv_errors",
            "counters/symbol_error",
            "hw_counters/local_ack_timeout_err",
            "hw_counters/rnr_nak_retry_err",
            "hw_counters/roce_slow_restart",
        ];
        let machine = Self::with_gpus(8);
        let values = json!({
            "temperature": 41, "limit": 87, "lanes": 16, "maxLanes": 16, "generation": 5,
            "maxGeneration": 5, "replays": 0, "clockReasons": 0, "persistence": 1, "processes": 0,
        });
        for index in 0..8 {
            machine.patch_gpu(index.into(), json!({"nvlinks": vec![1; 18], "values": values}));
            machine.set_full_size_port(index, true);
            let name = format!("mlx5_{index}");
            let counters = COUNTERS.map(|counter| (format!("ports/1/{counter}"), "0"));
            let facts = [
                ("board_id", "MT_0000000838"),
                ("fw_ver", "28.39.1002"),
                ("hca_type", "MT4129"),
                ("ports/1/link_layer", "InfiniBand"),
            ];
            for (file, value) in
                facts.map(|(file, value)| (file.into(), value)).iter().chain(&counters)
            {
                machine.write(&format!("sys/class/infiniband/{name}/{file}"), format!("{value}\n"));
            }
        }
        machine
    }

    /// Adds or changes one of the ports of [`Self::full_size`], with its interface.
    pub fn set_full_size_port(&self, index: u8, is_up: bool) {
        let (bus, (gbps, state)) = (0x5e + index, if is_up { (400, "up") } else { (0, "down") });
        self.rdma_port(&format!("mlx5_{index}"), bus, gbps);
        self.nic(&format!("ib{index}"), bus, state);
    }

    /// Has the kernel module and NVML show this version of the driver, or that none is loaded.
    pub fn load_driver(&self, version: Option<&str>) {
        const DRIVER_NOT_LOADED: u32 = 9;
        drop(fs::remove_dir_all(self.path("sys/module/nvidia")));
        let Some(version) = version else {
            return self.set_nvml_calls(json!({"init": {"fail": DRIVER_NOT_LOADED}}));
        };
        self.write("sys/module/nvidia/initstate", "live\n");
        self.write("sys/module/nvidia/version", format!("{version}\n"));
        self.edit_json("nvml.json", |scenario| scenario["driver"] = version.into());
        self.set_nvml_calls(json!({}));
    }

    /// Gives the machine `count` healthy GPUs, both on the PCI bus and in NVML.
    pub fn set_gpus(&self, count: usize) {
        for index in 0..count {
            self.pci_device(&gpu_address(index), "0x10de", "0x030200");
        }
        let surplus = (count..).map(|index| format!("sys/bus/pci/devices/{}", gpu_address(index)));
        surplus
            .take_while(|device| self.path(device).exists())
            .for_each(|device| self.remove(&device));
        let gpu = |index| json!({"pci": format!("0000{}", gpu_address(index).to_uppercase())});
        self.write(
            "nvml.json",
            json!({"gpus": (0..count).map(gpu).collect::<Vec<_>>()}).to_string(),
        );
    }

    /// Puts a healthy GPU with these ids in the place of the GPU `index`.
    pub fn replace_gpu(&self, index: usize, serial: &str, uuid: &str) {
        self.pci_device(&gpu_address(index), "0x10de", "0x030200");
        let pci = format!("0000{}", gpu_address(index).to_uppercase());
        self.edit_json("nvml.json", |scenario| {
            scenario["gpus"][index] = json!({"pci": pci, "serial": serial, "uuid": uuid});
        });
    }

    pub fn patch_gpu(&self, index: usize, with: Value) {
        self.edit_json("nvml.json", |scenario| merge(&mut scenario["gpus"][index], with));
    }

    /// Adds an Xid for the GPU `index` to the kernel log, in the driver's format.
    pub fn log_xid(&self, index: usize, code: u32) {
        let address = gpu_address(index);
        self.log(&format!("NVRM: Xid (PCI:{}): {code}, pid=7", address.trim_end_matches(".0")));
    }

    /// Adds one of the kernel's own records to its log.
    pub fn log(&self, text: &str) {
        let record = format!("4,{},1000,-;{text}\n", self.read("kmsg").lines().count() + 1);
        let mut log = fs::File::options().append(true).open(self.path("kmsg")).unwrap();
        log.write_all(record.as_bytes()).unwrap();
    }

    pub fn set_nvml_calls(&self, calls: Value) {
        self.edit_json("nvml.json", |scenario| scenario["calls"] = calls);
    }

    /// Replaces the scenario of the fake CUDA. See `tests/fake-cuda`.
    #[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
    pub fn set_cuda(&self, scenario: Value) {
        self.write("cuda.json", scenario.to_string());
    }

    /// Makes the GPU `index` behave so under CUDA, and every other one healthy.
    #[expect(clippy::needless_pass_by_value, reason = "callers write `json!` in place")]
    pub fn set_cuda_gpu(&self, index: usize, behaviour: Value) {
        self.set_cuda(json!({"gpus": {gpu_address(index): behaviour}}));
    }

    pub fn cuda_starts(&self) -> usize {
        self.read("cuda.json.starts").lines().count()
    }

    pub fn nvml_starts(&self) -> usize {
        self.read("nvml.json.starts").lines().count()
    }

    pub fn pci_device(&self, address: &str, vendor: &str, class: &str) {
        let device = format!("devices/pci0000:00/{address}");
        for (file, value) in [("vendor", vendor), ("class", class), ("current_link_width", "16")] {
            self.write(&format!("sys/{device}/{file}"), format!("{value}\n"));
        }
        self.link(&format!("sys/bus/pci/devices/{address}"), &format!("sys/{device}"));
    }

    /// Moves the PCI device `address` below `bridges`, of which the first is a root port.
    pub fn put_below(&self, address: &str, bridges: &[&str]) {
        let mut folder = "sys/devices/pci0000:00".to_owned();
        for bridge in bridges {
            folder = format!("{folder}/{bridge}");
            self.write(&format!("{folder}/vendor"), "0x1000\n");
            self.write(&format!("{folder}/class"), "0x060400\n");
            self.link(&format!("sys/bus/pci/devices/{bridge}"), &folder);
        }
        let (old, new) =
            (format!("sys/devices/pci0000:00/{address}"), format!("{folder}/{address}"));
        fs::rename(self.path(&old), self.path(&new)).unwrap();
        self.link(&old, &new);
    }

    pub fn write_pci(&self, address: &str, file: &str, contents: impl AsRef<[u8]>) {
        self.write(&format!("sys/bus/pci/devices/{address}/{file}"), contents);
    }

    pub fn bind(&self, address: &str, driver: &str) {
        let link = format!("sys/bus/pci/devices/{address}/driver");
        drop(fs::remove_file(self.path(&link)));
        self.link(&link, &format!("sys/bus/pci/drivers/{driver}"));
    }

    pub fn unplug(&self, address: &str) {
        self.remove(&format!("sys/bus/pci/devices/{address}"));
        self.remove(&format!("sys/devices/pci0000:00/{address}"));
    }

    /// Each finding of `agent check` as `CHECK SEVERITY ACTION DEVICE`, apart from `gpu.none`.
    pub fn summary(&self) -> Vec<String> {
        let health = self.run("check -o json").json();
        let findings = health["findings"].as_array().unwrap().iter();
        let words = |finding: &Value| {
            let keys = ["check", "severity", "action", "device"];
            keys.iter().filter_map(|key| finding[key].as_str()).collect::<Vec<_>>().join(" ")
        };
        findings.filter(|finding| finding["check"] != "gpu.none").map(words).collect()
    }

    pub fn link(&self, name: &str, target: &str) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if !path.is_symlink() {
            symlink(self.path(target), path).unwrap();
        }
    }

    /// Adds or changes port 1 of the device `name`, on PCI bus `bus`. A rate of 0 means down.
    pub fn rdma_port(&self, name: &str, bus: u8, gbps: u32) {
        let port = format!("sys/class/infiniband/{name}/ports/1");
        self.on_bus(&format!("sys/class/infiniband/{name}"), bus);
        let [rate, physical, state] = match gbps {
            0 => ["10 Gb/sec (4X SDR)".to_owned(), "2: Polling".into(), "1: DOWN".into()],
            _ => [format!("{gbps} Gb/sec (4X NDR)"), "5: LinkUp".into(), "4: ACTIVE".into()],
        };
        for (file, value) in [("rate", rate), ("phys_state", physical), ("state", state)] {
            self.write(&format!("{port}/{file}"), value + "\n");
        }
    }

    pub fn nic(&self, name: &str, bus: u8, state: &str) {
        self.on_bus(&format!("sys/class/net/{name}"), bus);
        self.write(&format!("sys/class/net/{name}/speed"), "25000\n");
        self.write(&format!("sys/class/net/{name}/operstate"), format!("{state}\n"));
    }

    pub fn virtual_nic(&self, name: &str, state: &str) {
        self.write(&format!("sys/devices/virtual/net/{name}/operstate"), format!("{state}\n"));
        self.link(&format!("sys/class/net/{name}"), &format!("sys/devices/virtual/net/{name}"));
    }

    fn on_bus(&self, device: &str, bus: u8) {
        let address = format!("0000:{bus:02x}:00.0");
        self.pci_device(&address, "0x15b3", "0x020700");
        self.link(&format!("{device}/device"), &format!("sys/devices/pci0000:00/{address}"));
    }

    /// The `health` object from `agent check`, which must exit with `code`.
    #[track_caller]
    pub fn check(&self, code: i32) -> Value {
        self.run("check -o json").exited(code).json()
    }
}
