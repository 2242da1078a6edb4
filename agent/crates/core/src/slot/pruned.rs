//! Keeps an agent from writing in a loop when the API server does not store all of its status.
//!
//! A server with an older definition of NodeState prunes the fields that it does not know. The stored
//! status then never equals the wanted one, so the agent compares with the status that it sent instead.

use crate::model::node_state::Status;

/// The agent's last write, which the API server stored only in part.
#[derive(Debug)]
pub struct PrunedWrite {
    sent: Status,
    stored: Status,
}

impl PrunedWrite {
    /// `None` if the server stored all that was sent.
    pub fn of(sent: Status, stored: &Status) -> Option<Self> {
        (sent != *stored).then(|| Self { sent, stored: stored.clone() })
    }

    /// Puts the pruned fields back into a status that was read, unless it has been replaced since.
    pub fn restore(&self, read: &mut Status) {
        if *read == self.stored {
            read.clone_from(&self.sent);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::wait::WaitCode;

    fn stored() -> Status {
        Status { waiting_for: Some("the host to reboot".into()), ..Status::default() }
    }

    fn sent() -> Status {
        Status { waiting_code: Some(WaitCode::Reboot), drained_for_fault: Some(true), ..stored() }
    }

    fn restored(mut read: Status) -> Status {
        PrunedWrite::of(sent(), &stored()).unwrap().restore(&mut read);
        read
    }

    #[test]
    fn fields_that_an_older_crd_drops_count_as_reported() {
        assert_eq!(restored(stored()), sent());
    }

    #[test]
    fn a_status_that_was_replaced_since_is_taken_as_it_is() {
        for replaced in [Status::default(), Status { claim: 1, ..stored() }] {
            assert_eq!(restored(replaced.clone()), replaced);
        }
    }

    #[test]
    fn a_write_that_was_stored_whole_is_not_kept() {
        assert!(PrunedWrite::of(sent(), &sent()).is_none());
    }
}
