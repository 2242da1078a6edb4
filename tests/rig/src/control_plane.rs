//! A real etcd and API server on loopback, for one test.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Api, Finished, Process, free_port, needs_programs, repository, signal, wait_until};

/// The users that get a kubeconfig. Only `admin` has any rights until a test grants some.
const USERS: [&str; 4] = ["admin", "agent", "controller", "viewer"];

/// etcd asks for no credentials, so it listens on sockets in our folder, out of other users' reach.
/// It wants their names in the form of a host and a port.
const ETCD_CLIENTS: &str = "unix://etcd:1";
const ETCD_PEERS: &str = "unix://etcd:2";

pub const CERTIFICATES: &str = "
    key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
    openssl req -x509 $key -subj /CN=ca -keyout ca.key -out ca.crt
    openssl req -x509 $key -subj /CN=api -CA ca.crt -CAkey ca.key -keyout api.key -out api.crt \
        -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,IP:10.0.2.100
    openssl ecparam -name prime256v1 -genkey -noout -out accounts.key";

/// How Kubernetes and etcd are set up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tuning {
    /// With their own defaults, as any measurement needs.
    Defaults,
    /// With less garbage collection, and no syncs of etcd's files. That costs memory, and saves much
    /// of the CPU time of a start, which the tests make hundreds of.
    QuickStart,
}

pub struct ControlPlane {
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    others: Vec<Process>,
    pub api_port: u16,
    /// Whether pods are given their service account, as those that really run must be.
    runs_pods: bool,
    tuning: Tuning,
    pub api: Api,
    // This field is dropped last, so that the folder outlives the processes that write to it.
    dir: TempDir,
}

impl ControlPlane {
    /// `None` if the programs are not installed.
    pub fn start(runs_pods: bool, tuning: Tuning) -> Option<Self> {
        if !needs_programs(&[
            "etcd",
            "kube-apiserver",
            "kube-controller-manager",
            "kubectl",
            "openssl",
        ]) {
            return None;
        }
        let dir = TempDir::new().unwrap();
        let mut plane = Self {
            api_server: Mutex::new(None),
            etcd: Mutex::new(None),
            others: Vec::new(),
            api_port: free_port(),
            runs_pods,
            tuning,
            api: Api { socket: dir.path().join("proxy.sock") },
            dir,
        };
        plane.write_credentials();
        plane.start_etcd();
        plane.spawn("kubectl --kubeconfig=admin.kubeconfig proxy --unix-socket=proxy.sock");
        plane.start_api_server();
        Some(plane)
    }

    fn write_credentials(&self) {
        Process::start(self.command("sh -ec").arg(CERTIFICATES)).finish().exited(0);
        let random = Process::start(&mut self.command("openssl rand -hex 16")).finish().exited(0);
        let secret = random.stdout.trim();
        let mut tokens = Vec::new();
        for user in USERS {
            let group = if user == "admin" { "system:masters" } else { "users" };
            tokens.push(format!("{user}{secret},{user},{user},{group}\n"));
            self.add_user(user, &json!({"token": format!("{user}{secret}")}));
        }
        tokens.push(format!("kubelet{secret},system:node:guest,kubelet,system:nodes\n"));
        self.add_user("kubelet", &json!({"token": format!("kubelet{secret}")}));
        fs::write(self.path("tokens.csv"), tokens.concat()).unwrap();
        let writes = json!({"level": "Metadata", "users": ["agent", "controller"], "verbs": ["create", "update", "patch", "delete"]});
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": [writes]});
        fs::write(self.path("audit.json"), policy.to_string()).unwrap();
    }

    /// Writes a kubeconfig for `user`, with these credentials.
    pub fn add_user(&self, user: &str, credentials: &Value) -> PathBuf {
        let server = json!({"server": format!("https://127.0.0.1:{}", self.api_port), "certificate-authority": self.path("ca.crt")});
        let context = |name| json!({"name": name, "context": {"cluster": "test", "user": user}});
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "east",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": user, "user": credentials}],
            "contexts": [context("east"), context("west")],
        });
        fs::write(self.kubeconfig(user), kubeconfig.to_string()).unwrap();
        self.kubeconfig(user)
    }

    /// Makes `user` the chart's service account `nodekeeper-ACCOUNT`. `flags` go to kubectl.
    pub fn add_service_account(&self, user: &str, account: &str, flags: &str) {
        let token =
            self.kubectl(&format!("create token nodekeeper-{account} --namespace=nk {flags}"), "");
        self.add_user(user, &json!({"token": token.exited(0).stdout.trim()}));
    }

    /// Makes `user` an agent outside a pod, with the name and group that its certificate would have.
    pub fn add_node_user(&self, user: &str, node: &str) -> PathBuf {
        let (name, group) = (format!("nodekeeper:agent:{node}"), "nodekeeper:agents");
        let admin: Value =
            serde_json::from_slice(&fs::read(self.kubeconfig("admin")).unwrap()).unwrap();
        let token = &admin["users"][0]["user"]["token"];
        self.add_user(user, &json!({"token": token, "as": name, "as-groups": [group]}))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.path(&format!("{user}.kubeconfig"))
    }

    /// A command with no environment that could lead to the user's own kubeconfig.
    fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.dir.path()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.dir.path());
        if self.tuning == Tuning::QuickStart {
            command.env("GOGC", "400").env("ETCD_UNSAFE_NO_FSYNC", "true");
        }
        command
    }

    fn spawn(&mut self, line: &str) {
        self.others.push(Process::start(&mut self.command(line)).quiet());
    }

    fn start_etcd(&self) {
        let (client, peer) = (ETCD_CLIENTS, ETCD_PEERS);
        // An etcd that was killed leaves its sockets, and the next one could not bind them.
        for url in [client, peer] {
            drop(fs::remove_file(self.path(url.trim_start_matches("unix://"))));
        }
        let line = format!(
            "etcd --data-dir=etcd --listen-client-urls={client} --advertise-client-urls={client} \
             --listen-peer-urls={peer} --initial-advertise-peer-urls={peer} --initial-cluster=default={peer}"
        );
        *self.etcd.lock().unwrap() = Some(Process::start(&mut self.command(&line)).quiet());
    }

    /// Copies etcd's files while it is suspended, as a snapshot of its disk would.
    pub fn back_up_etcd(&self) {
        let etcd = self.etcd.lock().unwrap().as_ref().unwrap().pid();
        signal(etcd, Signal::SIGSTOP);
        Process::start(&mut self.command("cp -a etcd backup")).finish().exited(0);
        signal(etcd, Signal::SIGCONT);
    }

    /// Goes back to the backup, resource versions and all. The API server is stopped meanwhile.
    pub fn restore_etcd(&self) {
        self.kill_api_server();
        self.etcd.lock().unwrap().take();
        fs::remove_dir_all(self.path("etcd")).unwrap();
        fs::rename(self.path("backup"), self.path("etcd")).unwrap();
        self.start_etcd();
        self.start_api_server();
    }

    pub fn signal_api_server(&self, with: Signal) {
        signal(self.api_server.lock().unwrap().as_ref().unwrap().pid(), with);
    }

    pub fn start_api_server(&self) {
        self.restart_api_server_with("");
    }

    pub fn restart_api_server_with(&self, flags: &str) {
        self.kill_api_server();
        // New nodes are not tainted, since most have no kubelet to get the taint removed.
        let admission = if self.runs_pods {
            "--enable-admission-plugins=NodeRestriction --disable-admission-plugins=TaintNodesByCondition"
        } else {
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition"
        };
        // Watch lists need a newer etcd than some distributions have.
        let line = format!(
            "kube-apiserver --etcd-servers={ETCD_CLIENTS} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --secure-port={} \
             --endpoint-reconciler-type=none --tls-cert-file=api.crt --tls-private-key-file=api.key \
             --token-auth-file=tokens.csv --authorization-mode=Node,RBAC --allow-privileged {admission} \
             --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
             --service-account-issuer=https://127.0.0.1 --service-cluster-ip-range=10.96.0.0/24 \
             --feature-gates=WatchList=false --audit-policy-file=audit.json --audit-log-path=audit.log {flags}",
            self.api_port
        );
        let mut server = Process::start(&mut self.command(&line)).quiet();
        wait_until("the API server", || {
            assert!(!server.has_ended(), "{}", server.stderr());
            self.api.request("GET", "/readyz", None).is_ok_and(|(code, _)| code == 200)
        });
        *self.api_server.lock().unwrap() = Some(server);
    }

    pub fn kill_api_server(&self) {
        self.api_server.lock().unwrap().take();
    }

    /// Starts Kubernetes' controllers that taint nodes and maintain disruption budgets.
    pub fn start_controller_manager(&mut self) {
        self.spawn(
            "kube-controller-manager --kubeconfig=admin.kubeconfig --secure-port=0 --leader-elect=false \
             --controllers=nodelifecycle,disruption --flex-volume-plugin-dir=flex --node-monitor-period=1s \
             --node-monitor-grace-period=10s --node-eviction-rate=100 --secondary-node-eviction-rate=100 \
             --large-cluster-size-threshold=0",
        );
    }

    /// Starts the scheduler and every controller, which a real kubelet needs to be given pods.
    pub fn start_every_controller(&mut self) {
        let common = "--kubeconfig=admin.kubeconfig --secure-port=0 --leader-elect=false";
        self.spawn(&format!("kube-scheduler {common}"));
        self.spawn(&format!(
            "kube-controller-manager {common} --flex-volume-plugin-dir=flex --root-ca-file=ca.crt \
             --service-account-private-key-file=accounts.key --node-monitor-period=1s \
             --node-monitor-grace-period=25s --node-eviction-rate=100 \
             --secondary-node-eviction-rate=100 --large-cluster-size-threshold=0"
        ));
    }

    /// Runs Helm in the namespace `nk`. In `arguments`, `CHART` stands for our chart, and the file
    /// `values` holds `values`.
    #[track_caller]
    pub fn helm(&self, arguments: &str, values: &Value) -> Finished {
        fs::write(self.path("values"), values.to_string()).unwrap();
        let chart = repository().join("packaging/chart");
        let words = arguments
            .split(' ')
            .map(|word| if word == "CHART" { chart.as_os_str() } else { word.as_ref() });
        Process::start(
            self.command("helm --kubeconfig=admin.kubeconfig --namespace=nk").args(words),
        )
        .finish()
    }

    /// Runs kubectl as the admin, after writing `input` to the file `input`.
    #[track_caller]
    pub fn kubectl(&self, arguments: &str, input: &str) -> Finished {
        fs::write(self.path("input"), input).unwrap();
        Process::start(
            &mut self.command(&format!("kubectl --kubeconfig=admin.kubeconfig {arguments}")),
        )
        .finish()
    }

    #[track_caller]
    pub fn kubectl_as(&self, user: &str, arguments: &str, input: &Value) -> Finished {
        self.kubectl(&format!("--kubeconfig={user}.kubeconfig {arguments}"), &input.to_string())
    }

    /// Every write that an agent or the controller has attempted, from the server's audit log.
    pub fn writes(&self) -> Vec<Value> {
        let log = fs::read_to_string(self.path("audit.log")).unwrap();
        log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}
