//! The format version of the journal, of each document and of what was fetched.
//!
//! A file gets the lowest version that can hold it. An older agent then refuses, as too new, only a
//! state folder that it would misread.

use nodekeeper_core::job::journal::{Journal, Work};
use nodekeeper_core::model::package::content::Content;
use nodekeeper_core::model::rollout::Rollout;

const FIRST: u32 = 1;
/// Adds `secretEnv`, `onTimeout`, `includeQuarantined` and `selfTest`, with their tasks and requests.
const SECOND: u32 = 2;
pub const LATEST: u32 = SECOND;

pub trait Format {
    fn version(&self) -> u32;
}

impl Format for Journal {
    fn version(&self) -> u32 {
        let mut tasks = self.job.iter().flat_map(|job| &job.tasks);
        let is_second = tasks.any(|task| matches!(task.work, Work::Secrets | Work::SelfTest))
            || self.requests.open.as_ref().is_some_and(|request| request.kind().is_self_test());
        if is_second { SECOND } else { FIRST }
    }
}

impl Format for Rollout {
    fn version(&self) -> u32 {
        let has_new_package = (self.packages.iter())
            .any(|package| !package.secret_env.is_empty() || package.on_timeout.is_some());
        if has_new_package || self.include_quarantined || self.self_test { SECOND } else { FIRST }
    }
}

impl Format for Content {
    fn version(&self) -> u32 {
        let manifest = &self.manifest;
        if manifest.secret_env.is_empty() && manifest.on_timeout.is_none() { FIRST } else { SECOND }
    }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, from_str, from_value, json};

    use super::*;

    const JOURNAL: &str = include_str!("../../../../../tests/fixtures/state-v1/journal.json");

    fn version_of<T: Format + DeserializeOwned>(stored: Value) -> u32 {
        from_value::<T>(stored).unwrap().version()
    }

    #[test]
    fn a_journal_is_raised_only_by_a_task_or_a_trigger_that_the_first_version_lacks() {
        let released: Value = from_str(JOURNAL).unwrap();
        assert_eq!(version_of::<Journal>(released.clone()), FIRST);
        for (kind, version) in [("needed", FIRST), ("secrets", SECOND), ("self_test", SECOND)] {
            let mut journal = released.clone();
            journal["job"]["tasks"][0]["work"] = json!({"kind": kind});
            assert_eq!(version_of::<Journal>(journal), version, "{kind}");
        }
        let first = ["person", "fault", "sentinel"].map(|trigger| (trigger, FIRST));
        for (trigger, version) in
            first.into_iter().chain([("self_test", SECOND), ("schedule", SECOND)])
        {
            let mut journal = released.clone();
            journal["petitions"]["open"] =
                json!({"number": 1, "ground": trigger, "reason": "", "boot": "b", "faults": []});
            assert_eq!(version_of::<Journal>(journal), version, "{trigger}");
        }
    }

    /// The first version refuses a document with any other key.
    #[test]
    fn a_document_of_the_first_version_is_written_with_only_its_keys() {
        let package = json!({"name": "p", "version": "1"});
        let document = json!({"name": "r", "verify": "hardware", "packages": [package]});
        let rollout: Rollout = from_value(document).unwrap();
        let keys = |object: &Value| {
            let mut keys: Vec<_> = object.as_object().unwrap().keys().cloned().collect();
            keys.sort();
            keys.join(" ")
        };
        let written = json!(rollout);
        assert_eq!(rollout.version(), FIRST);
        assert_eq!(keys(&written), "name packages verify");
        assert_eq!(keys(&written["packages"][0]), "drain ifKilled name stages uninstall version");
    }

    #[test]
    fn each_new_key_raises_a_document_and_a_fetched_package() {
        let document = |package| json!({"name": "r", "verify": "hardware", "packages": [package]});
        for key in ["includeQuarantined", "selfTest"] {
            let mut document = document(json!({"name": "p", "version": "1"}));
            document[key] = true.into();
            assert_eq!(version_of::<Rollout>(document), SECOND, "{key}");
        }
        for (key, value, version) in [
            ("timeout", json!("1m"), FIRST),
            ("onTimeout", json!("wait"), SECOND),
            ("secretEnv", json!({"TOKEN": {"file": "/token"}}), SECOND),
        ] {
            let package = json!({"name": "p", "version": "1", key: value});
            assert_eq!(version_of::<Rollout>(document(package.clone())), version, "{key}");
            let content = json!({"origin": "/p", "dialect": "own", "manifest": package});
            assert_eq!(version_of::<Content>(content), version, "{key}");
        }
    }
}
