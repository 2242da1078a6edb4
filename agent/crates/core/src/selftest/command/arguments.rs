//! Finds options and device names in a command line, which may be a script for `sh -c`.

use crate::model::argv::Argv;

/// Each value of an option, in the forms `-d X`, `-dX`, `--device X` and `--device=X`.
pub fn values<'a>(command: &'a Argv, spellings: &[&str]) -> Vec<&'a str> {
    let mut words = command.words().iter().flat_map(|word| word.split_whitespace());
    let mut values = Vec::new();
    while let Some(word) = words.next() {
        let attached = |option: &&str| {
            let rest = word.strip_prefix(option)?;
            if option.starts_with("--") { rest.strip_prefix('=') } else { Some(rest) }
        };
        if spellings.contains(&word) {
            values.extend(words.next());
        } else {
            values.extend(spellings.iter().find_map(attached));
        }
    }
    values.into_iter().map(|value| value.trim_matches(['"', '\'', ';'])).collect()
}

/// Whether `text` can be the name of a device, such as `mlx5_0`. A shell variable cannot.
pub fn is_device_name(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c))
}
