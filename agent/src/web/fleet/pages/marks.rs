//! How each state looks. Every one has a symbol beside its colour, for those who cannot tell colours apart.

use maud::{Markup, html};
use nodekeeper_core::model::finding::Severity;
use nodekeeper_core::model::rollout_status::Phase;
use nodekeeper_core::planner::explain::overview::cause::Cause;
use nodekeeper_core::planner::explain::progress::ProgressState;

#[derive(Clone, Copy)]
pub struct Mark {
    pub word: &'static str,
    pub symbol: char,
    /// A class in the style sheet.
    pub tone: &'static str,
}

impl Mark {
    const fn new(word: &'static str, (symbol, tone): (char, &'static str)) -> Self {
        Self { word, symbol, tone }
    }

    pub fn swatch(self) -> Markup {
        html! { span class={ "mark " (self.tone) } aria-hidden="true" { (self.symbol) } }
    }

    /// The swatch and the word.
    pub fn badge(self) -> Markup {
        html! { span .badge { (self.swatch()) (self.word) } }
    }
}

const FINE: (char, &str) = ('✓', "fine");
const BUSY: (char, &str) = ('▸', "busy");
const FAILED: (char, &str) = ('✕', "bad");
const LOST: (char, &str) = ('?', "bad");
const WAITING: (char, &str) = ('·', "idle");
const BLOCKED: (char, &str) = ('!', "wary");
const LEFT_OUT: (char, &str) = ('–', "apart");

impl From<Cause> for Mark {
    fn from(cause: Cause) -> Self {
        let look = match cause {
            Cause::Ready => FINE,
            Cause::Maintenance => BUSY,
            Cause::Failed => FAILED,
            Cause::Lost => LOST,
            Cause::Hardware => ('!', "broken"),
            Cause::Down => ('↓', "broken"),
            Cause::Quarantined => ('Q', "apart"),
            Cause::Cordoned => ('C', "apart"),
            Cause::Silent => ('S', "wary"),
            Cause::Unknown => ('U', "wary"),
            Cause::NoAgent => ('○', "idle"),
        };
        Self::new(cause.into(), look)
    }
}

impl From<ProgressState> for Mark {
    fn from(state: ProgressState) -> Self {
        let look = match state {
            ProgressState::Done => FINE,
            ProgressState::InProgress => BUSY,
            ProgressState::Failed => FAILED,
            ProgressState::Lost => LOST,
            ProgressState::Blocked => BLOCKED,
            ProgressState::Waiting => WAITING,
            ProgressState::Ignored => LEFT_OUT,
        };
        Self::new(state.into(), look)
    }
}

pub fn phase(phase: Phase) -> Markup {
    let look = match phase {
        Phase::Complete => FINE,
        Phase::InProgress => BUSY,
        Phase::Halted => FAILED,
        Phase::Blocked => BLOCKED,
        Phase::Paused => LEFT_OUT,
        Phase::Waiting => WAITING,
    };
    html! { span .badge { (Mark::new("", look).swatch()) (phase) } }
}

pub fn severity(severity: Severity) -> Markup {
    let look = match severity {
        Severity::Fatal => FAILED,
        Severity::Unknown => ('U', "wary"),
        Severity::Warning => BLOCKED,
        Severity::Info => WAITING,
    };
    html! { span .badge { (Mark::new("", look).swatch()) (severity) } }
}
