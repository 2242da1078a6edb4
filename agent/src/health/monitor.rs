//! Probes on a timer and on request, and keeps NVML away from maintenance.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Health, Inventory, Prober, judge, nic};
use crate::host::Uptime;

/// Longer than the prober waits for a killed NVML process.
const PAUSE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Pass {
    pub started: Uptime,
    pub health: Health,
    /// `None` if NVML was left alone: such a pass is evidence of nothing.
    pub inventory: Option<Inventory>,
}

enum Order {
    /// Make a full pass that starts no earlier than this.
    Probe(Uptime),
    /// Stop using NVML, then drop the sender.
    Pause(mpsc::Sender<()>),
    Resume,
}

/// A handle on the probing task, which ends when the last handle is dropped.
#[derive(Clone)]
pub struct Monitor {
    orders: UnboundedSender<Order>,
    pub passes: watch::Receiver<Option<Arc<Pass>>>,
}

impl Monitor {
    /// Nothing is probed until the first order, as a step of the last daemon may still be running.
    pub fn spawn(prober: Prober) -> Self {
        let (orders, inbox) = unbounded_channel();
        let (publisher, passes) = watch::channel(None);
        tokio::spawn(run(prober, inbox, publisher));
        Self { orders, passes }
    }

    pub fn latest(&self) -> Option<Arc<Pass>> {
        self.passes.borrow().clone()
    }

    pub fn probe_after(&self, moment: Uptime) {
        drop(self.orders.send(Order::Probe(moment)));
    }

    /// Blocks until no NVML process of ours is left that can be killed.
    pub fn pause_nvml(&self) {
        let (done, waiting) = mpsc::channel();
        drop(self.orders.send(Order::Pause(done)));
        let _ = waiting.recv_timeout(PAUSE_PATIENCE);
    }

    pub fn resume_nvml(&self) {
        drop(self.orders.send(Order::Resume));
    }
}

async fn run(
    mut prober: Prober,
    mut inbox: UnboundedReceiver<Order>,
    publisher: watch::Sender<Option<Arc<Pass>>>,
) {
    let Some(first) = inbox.recv().await else { return };
    let mut use_nvml = !matches!(first, Order::Pause(_));
    drop(first);
    let mut seen_up = nic::SeenUp::default();
    loop {
        let started = Uptime::now();
        let round = async {
            let facts = prober.read(use_nvml).await;
            seen_up.learn(&facts.links);
            let health = judge(&facts, &prober.settings.expect, &seen_up);
            let inventory = use_nvml.then(|| Inventory::of(&facts, &health));
            publisher.send_replace(Some(Arc::new(Pass { started, health, inventory })));
            sleep(prober.settings.interval.get()).await;
        };
        // Cancelling a round is safe: it publishes all or nothing, and its process is killed below.
        let order = tokio::select! {
            () = round => continue,
            order = overriding(&mut inbox, started, use_nvml) => order,
        };
        prober.release_driver().await;
        match order {
            Some(Order::Probe(_)) => {}
            Some(Order::Pause(_done)) => use_nvml = false,
            Some(Order::Resume) => use_nvml = true,
            None => return,
        }
    }
}

/// The next order that the round under way does not already satisfy.
async fn overriding(
    inbox: &mut UnboundedReceiver<Order>,
    started: Uptime,
    use_nvml: bool,
) -> Option<Order> {
    loop {
        match inbox.recv().await? {
            Order::Probe(moment) if moment <= started => {}
            Order::Pause(_) if !use_nvml => {}
            Order::Resume if use_nvml => {}
            order => return Some(order),
        }
    }
}
