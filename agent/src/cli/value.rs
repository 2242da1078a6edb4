//! Parses a flag's value by the rules that its type has in a file.

pub fn parse<T: TryFrom<String, Error = String>>(text: &str) -> Result<T, String> {
    text.to_owned().try_into()
}
