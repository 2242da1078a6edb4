//! What a seed draws: a fleet, its first Rollout, and the disturbances that come to it.

use std::fmt;

use fastrand::Rng;
use nodekeeper_core::model::power_cycle::Method;
use strum::VariantArray;

use crate::bmc::BmcTrouble;
use crate::cache::Kind;
use crate::controller::Mishap;
use crate::gpus::SelfTestConfig;
use crate::machine::{BootTrouble, Xid};
use crate::manifests::{BROKEN_VERSION, Batches, ExtraLimits, FleetLimits, Manifest, RolloutName};
use crate::power_tasks::PowerConfig;
use crate::time::{MINUTE, Seconds};

/// The disturbances come between these two times.
const FIRST_DISTURBANCE: Seconds = 30;
pub const LAST_DISTURBANCE: Seconds = 10 * MINUTE;

#[derive(Debug, Clone, Copy)]
pub enum Edit {
    /// An earlier version makes it a rollback.
    Version(u8),
    Timeout,
    Budget(u8),
    TogglePause,
    ToggleValidity,
}

#[derive(Debug, Clone, Copy)]
pub enum Label {
    Pool,
    Rack,
    Ignore,
}

/// Where an operator runs a command.
#[derive(Debug, Clone, Copy, VariantArray)]
pub enum Place {
    Node,
    Cluster,
}

#[derive(Debug, Clone, Copy)]
pub enum Disturbance {
    Apply(Manifest),
    Edit(RolloutName, Edit),
    DeleteRollout(RolloutName),
    EditBudget(ExtraLimits),
    Promote {
        rollout: RolloutName,
        is_forced: bool,
    },
    PromoteInGit(RolloutName),
    RollBack(RolloutName),
    /// A GitOps tool undoes the latest rollback.
    SelfHeal,
    Retry,
    SetAside,
    HoldInLedger(Seconds),
    HoldOnNode(Seconds),
    Abort,
    Reboot,
    Accept,
    AskForSelfTest(Place),
    CancelSelfTest,
    RunSelfTest,
    Quarantine(Place),
    Release {
        place: Place,
        is_forced: bool,
    },

    ToggleLabel(Label),
    ToggleTaint,
    Cordon,
    Uncordon,
    StuckPod,
    TolerantPod,
    QueueDriverUpgrade,
    BogusAnnotation,
    DeleteNode {
        registers_after: Seconds,
    },
    DeleteNodeState,
    DeleteLedger,
    /// Deletes the ledger and every NodeState.
    ReinstallCrds,
    BackUpEtcd,
    RestoreEtcd,

    FailSteps(u8),
    KillStep,
    LoseGpu,
    SetSlow(bool),
    /// What a self-test with a wrong limit looks like.
    SlowEverywhere,
    BreakCuda(Seconds),
    /// The host's pod ends and no other comes, or pods come again.
    ToggleWork,
    LogXid(Xid),
    /// What one bad probe or one bad config looks like.
    LogXidEverywhere(Xid),
    AtNextBoot(BootTrouble),
    KillAgent(Seconds),
    PowerCut(Seconds),
    FillDisk(Seconds),
    CutOff(Seconds),
    FailBmc(BmcTrouble, Seconds),
    SetClock {
        ahead: i32,
    },

    KillController(Seconds),
    StallController(Seconds),
    LagWatch(Kind, Seconds),
    PutOffFullPlans(Seconds),
    SetControllerClock {
        ahead: i32,
    },
    InNextPowerCycle(Mishap),
    Outage(Seconds),
}

/// Draws one kind of disturbance, given the name of a Rollout.
type Draw = fn(&mut Rng, RolloutName) -> Disturbance;

const DRAWS: &[Draw] = &[
    |rng, _| Disturbance::Apply(manifest(rng)),
    |rng, name| Disturbance::Edit(name, Edit::Version(rng.u8(BROKEN_VERSION..=3))),
    |_, name| Disturbance::Edit(name, Edit::Timeout),
    |rng, name| Disturbance::Edit(name, Edit::Budget(rng.u8(1..=2))),
    |_, name| Disturbance::Edit(name, Edit::TogglePause),
    |_, name| Disturbance::Edit(name, Edit::ToggleValidity),
    |_, name| Disturbance::DeleteRollout(name),
    |rng, _| {
        Disturbance::EditBudget(ExtraLimits {
            max_unavailable: rng.bool().then(|| rng.u8(1..=2)),
            window_closes_in: rng.bool().then(|| rng.u32(1..2 * MINUTE)),
        })
    },
    |_, _| Disturbance::Retry,
    |_, _| Disturbance::SetAside,
    |rng, _| Disturbance::HoldInLedger(a_while(rng)),
    |rng, _| Disturbance::HoldOnNode(a_while(rng)),
    |_, _| Disturbance::Abort,
    |_, _| Disturbance::Reboot,
    |_, _| Disturbance::Accept,
    |_, _| Disturbance::ToggleLabel(Label::Pool),
    |rng, _| Disturbance::ToggleLabel(one_of(rng, &[Label::Rack, Label::Ignore])),
    |_, _| Disturbance::ToggleTaint,
    |_, _| Disturbance::Cordon,
    |_, _| Disturbance::Uncordon,
    |_, _| Disturbance::StuckPod,
    |_, _| Disturbance::TolerantPod,
    |_, _| Disturbance::QueueDriverUpgrade,
    |_, _| Disturbance::BogusAnnotation,
    |rng, _| Disturbance::DeleteNode { registers_after: a_while(rng) },
    |_, _| Disturbance::DeleteNodeState,
    |_, _| Disturbance::DeleteLedger,
    |_, _| Disturbance::ReinstallCrds,
    |rng, _| one_of(rng, &[Disturbance::BackUpEtcd, Disturbance::RestoreEtcd]),
    |rng, _| Disturbance::FailSteps(rng.u8(1..=4)),
    |_, _| Disturbance::KillStep,
    |_, _| Disturbance::LoseGpu,
    |rng, _| Disturbance::LogXid(one_of(rng, Xid::VARIANTS)),
    |rng, _| Disturbance::AtNextBoot(one_of(rng, BootTrouble::VARIANTS)),
    |_, _| Disturbance::AtNextBoot(BootTrouble::LosesStateFolder),
    |_, _| Disturbance::AtNextBoot(BootTrouble::Hangs),
    |rng, _| Disturbance::KillAgent(a_while(rng)),
    |rng, _| Disturbance::PowerCut(a_while(rng)),
    |rng, _| Disturbance::FillDisk(a_while(rng)),
    |rng, _| Disturbance::CutOff(a_while(rng)),
    |rng, _| Disturbance::SetClock { ahead: one_of(rng, &[-5, 0, 5]) * 3600 },
    |rng, _| Disturbance::KillController(a_while(rng)),
    |rng, _| Disturbance::StallController(a_while(rng)),
    |rng, _| {
        Disturbance::LagWatch(
            one_of(rng, &[Kind::Node, Kind::NodeState, Kind::Rollout, Kind::Budget, Kind::Ledger]),
            a_while(rng),
        )
    },
    |rng, _| Disturbance::PutOffFullPlans(a_while(rng)),
    |rng, _| Disturbance::SetControllerClock { ahead: rng.i32(-15..=15) },
    |rng, _| Disturbance::Outage(a_while(rng)),
];

/// A quarantine shows little until it meets another disturbance, so half of the runs add some of these.
const QUARANTINE_DRAWS: &[Draw] = &[
    |rng, _| Disturbance::Quarantine(one_of(rng, Place::VARIANTS)),
    |rng, _| {
        let place = one_of(rng, Place::VARIANTS);
        let release = Disturbance::Release { place, is_forced: rng.bool() };
        one_of(rng, &[Disturbance::Quarantine(place), release])
    },
    |rng, _| Disturbance::Release { place: one_of(rng, Place::VARIANTS), is_forced: rng.bool() },
    |rng, _| one_of(rng, &[Disturbance::Accept, Disturbance::Reboot]),
    |_, _| Disturbance::LogXid(Xid::NoAuxiliaryPower),
    |_, _| Disturbance::LogXidEverywhere(Xid::NoAuxiliaryPower),
];

/// A run with a power config has these too, beside its hosts that hang.
const POWER_DRAWS: &[fn(&mut Rng) -> Disturbance] = &[
    |rng| Disturbance::FailBmc(one_of(rng, BmcTrouble::VARIANTS), rng.u32(..8 * MINUTE)),
    |rng| {
        let (after_turns, kills) = (rng.u8(..10), rng.bool());
        Disturbance::InNextPowerCycle(Mishap { after_turns, kills, length: a_while(rng) })
    },
    |rng| one_of(rng, &[Disturbance::DeleteLedger, Disturbance::DeleteNodeState]),
    |rng| Disturbance::LagWatch(one_of(rng, &[Kind::NodeState, Kind::Ledger]), a_while(rng)),
    |rng| Disturbance::CutOff(a_while(rng)),
];

/// A run with self-tests has these too.
const SELF_TEST_DRAWS: &[fn(&mut Rng) -> Disturbance] = &[
    |rng| Disturbance::AskForSelfTest(one_of(rng, Place::VARIANTS)),
    |rng| one_of(rng, &[Disturbance::CancelSelfTest, Disturbance::RunSelfTest, Disturbance::Abort]),
    |rng| one_of(rng, &[Disturbance::SetSlow(true), Disturbance::SlowEverywhere]),
    |rng| Disturbance::SetSlow(rng.bool()),
    |rng| Disturbance::BreakCuda(a_while(rng)),
    |_| Disturbance::ToggleWork,
    |rng| Disturbance::LogXid(one_of(rng, &[Xid::DoubleBitError, Xid::FallenOffTheBus])),
];

/// A run with revisions has these too, all for its first Rollout.
const REVISION_DRAWS: &[Draw] = &[
    |rng, name| Disturbance::Edit(name, Edit::Version(rng.u8(BROKEN_VERSION..=3))),
    |rng, name| Disturbance::Edit(name, Edit::Version(rng.u8(1..=2))),
    |rng, rollout| Disturbance::Promote { rollout, is_forced: rng.bool() },
    |_, name| Disturbance::PromoteInGit(name),
    |_, name| Disturbance::RollBack(name),
    |rng, name| one_of(rng, &[Disturbance::RollBack(name), Disturbance::SelfHeal]),
    |rng, _| {
        Disturbance::EditBudget(ExtraLimits {
            max_unavailable: None,
            window_closes_in: Some(rng.u32(1..MINUTE)),
        })
    },
    |rng, _| {
        let lag = Disturbance::LagWatch(Kind::Revision, a_while(rng));
        one_of(rng, &[lag, Disturbance::LogXid(Xid::DoubleBitError)])
    },
];

/// Which host or controller a disturbance comes to.
#[derive(Debug, Clone, Copy)]
pub struct Target {
    pub index: usize,
    /// It comes to a host that is in the middle of a job instead, if there is one.
    pub prefers_busy: bool,
}

#[derive(Clone)]
pub struct Scenario {
    /// Decides the order in which the parts of the system take their turns.
    pub seed: u64,
    pub hosts: usize,
    /// Two controllers both act as the leader, until the disturbances stop.
    pub controllers: usize,
    pub repairs: bool,
    pub limits: Option<FleetLimits>,
    pub power: Option<PowerConfig>,
    pub self_test: SelfTestConfig,
    pub has_revisions: bool,
    pub first_rollout: Manifest,
    /// In order of time.
    pub disturbances: Vec<(Seconds, Target, Disturbance)>,
}

fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    *rng.choice(choices).unwrap()
}

/// Half are too short for any timeout, and the rest may outlast each of them.
fn a_while(rng: &mut Rng) -> Seconds {
    if rng.bool() { rng.u32(1..30) } else { rng.u32(30..8 * MINUTE) }
}

fn manifest(rng: &mut Rng) -> Manifest {
    Manifest {
        name: one_of(rng, RolloutName::VARIANTS),
        version: one_of(rng, &[BROKEN_VERSION, 1, 1, 1, 2, 2, 2, 2]),
        timeout_minutes: 10,
        budget: one_of(rng, &[1, 1, 2]),
        failure_limit: one_of(rng, &[0, 0, 1]),
        batches: one_of(rng, &[Batches::None, Batches::None, Batches::Growing, Batches::Soaked]),
        canaries: None,
        has_drain_timeout: rng.bool(),
        includes_quarantined: rng.u8(..4) == 0,
        has_self_test: false,
        is_paused: false,
        is_valid: true,
    }
}

impl Scenario {
    pub fn draw(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(seed);
        let scenario = Self::basic(seed, rng);
        match seed % 8 {
            1 => scenario.with_power_cycles(rng),
            5 => scenario.with_power_cycles(rng).with_self_tests(rng),
            2 | 6 => scenario.with_self_tests(rng),
            3 | 7 => scenario.with_revisions(rng),
            _ => scenario,
        }
    }

    /// A run draws from only a few kinds of disturbance, so that those few meet each other often.
    pub fn basic(seed: u64, rng: &mut Rng) -> Self {
        let first_rollout = manifest(rng);
        let kinds = rng.usize(2..=7);
        let mut draws = rng.choose_multiple(DRAWS, kinds);
        let kinds = one_of(rng, &[0, 0, 2, 3]);
        draws.extend(rng.choose_multiple(QUARANTINE_DRAWS, kinds));
        let mut disturbances = Vec::new();
        let mut time = FIRST_DISTURBANCE;
        loop {
            time += if rng.bool() { rng.u32(..15) } else { rng.u32(..150) };
            if time > LAST_DISTURBANCE {
                break;
            }
            let other = one_of(rng, RolloutName::VARIANTS);
            let name = if rng.u8(..4) > 0 { first_rollout.name } else { other };
            let target = Target { index: rng.usize(..12), prefers_busy: rng.u8(..4) > 0 };
            disturbances.push((time, target, one_of(rng, &draws)(rng, name)));
        }
        let limits = FleetLimits { max_slots: rng.u8(1..=2), has_one_slot_per_rack: rng.bool() };
        Self {
            seed,
            hosts: rng.usize(3..=4),
            controllers: one_of(rng, &[1, 1, 2]),
            repairs: rng.u8(..4) > 0,
            limits: rng.bool().then_some(limits),
            power: None,
            self_test: SelfTestConfig::default(),
            has_revisions: false,
            first_rollout,
            disturbances,
        }
    }

    fn with_self_tests(mut self, rng: &mut Rng) -> Self {
        self.self_test = SelfTestConfig {
            after_repair: rng.bool(),
            is_scheduled: rng.bool(),
            new_nodes: rng.u8(..4) == 0,
        };
        self.first_rollout.has_self_test = rng.bool();
        let count = rng.u8(2..12);
        self.with_some(count, rng, |rng| one_of(rng, SELF_TEST_DRAWS)(rng))
    }

    fn with_revisions(mut self, rng: &mut Rng) -> Self {
        self.has_revisions = true;
        self.first_rollout.canaries = one_of(rng, &[None, Some(1), Some(1), Some(2)]);
        let (count, name) = (rng.u8(3..12), self.first_rollout.name);
        self.with_some(count, rng, |rng| one_of(rng, REVISION_DRAWS)(rng, name))
    }

    fn with_power_cycles(mut self, rng: &mut Rng) -> Self {
        let method = one_of(rng, &[Method::Redfish, Method::Redfish, Method::Command]);
        self.power = Some(PowerConfig { method, max_per_hour: rng.usize(1..=3) });
        for index in (0..self.hosts).filter(|_| rng.u8(..4) > 0) {
            let hangs = Disturbance::AtNextBoot(BootTrouble::Hangs);
            self.disturbances.push((0, Target { index, prefers_busy: false }, hangs));
        }
        let count = rng.u8(..6);
        self.with_some(count, rng, |rng| one_of(rng, POWER_DRAWS)(rng))
    }

    fn with_some(
        mut self,
        count: u8,
        rng: &mut Rng,
        draw: impl Fn(&mut Rng) -> Disturbance,
    ) -> Self {
        for _ in 0..count {
            let time = rng.u32(FIRST_DISTURBANCE..LAST_DISTURBANCE);
            let target = Target { index: rng.usize(..12), prefers_busy: true };
            self.disturbances.push((time, target, draw(rng)));
        }
        self.disturbances.sort_by_key(|(time, ..)| *time);
        self
    }

    pub fn without(&self, disturbance: usize) -> Self {
        let mut smaller = self.clone();
        smaller.disturbances.remove(disturbance);
        smaller
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { hosts, controllers, repairs, limits, power, self_test, first_rollout, .. } =
            self;
        writeln!(
            f,
            "hosts {hosts}, controllers {controllers}, repairs {repairs}, {limits:?}, {power:?}"
        )?;
        writeln!(f, "{self_test:?}, revisions {}\n{first_rollout:?}", self.has_revisions)?;
        for (time, _, disturbance) in &self.disturbances {
            writeln!(f, "{time:>5}s {disturbance:?}")?;
        }
        Ok(())
    }
}
