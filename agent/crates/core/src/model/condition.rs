use super::finding::Verdict;

pub const TYPE: &str = "nodekeeper.dev/HardwareReady";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HardwareReady {
    pub verdict: Verdict,
    pub reason: String,
    pub message: String,
}

pub fn verdict(text: &str) -> Verdict {
    Verdict::ALL.into_iter().find(|it| status(*it) == text).unwrap_or(Verdict::Unknown)
}

pub fn status(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Ready => "True",
        Verdict::NotReady => "False",
        Verdict::Unknown => "Unknown",
    }
}
