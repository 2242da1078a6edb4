//! Fits text into so many columns of a terminal. What is returned is safe to print.

use nodekeeper_core::text::printable;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

const DOTS: &str = "...";

/// Ends with dots if `text` is wider than `columns`.
pub fn cut(text: &str, columns: usize) -> String {
    let text = printable(text);
    if text.width() <= columns {
        return text;
    }
    format!("{}{DOTS}", split(&text, columns.saturating_sub(DOTS.len())).0)
}

/// At most `lines` lines, broken at spaces where there are any. The last is [`cut`].
pub fn wrap(text: &str, columns: usize, lines: usize) -> Vec<String> {
    let text = printable(text);
    let (mut wrapped, mut rest) = (Vec::new(), text.as_str());
    while wrapped.len() + 1 < lines && rest.width() > columns {
        let (fitting, _) = split(rest, columns);
        let (line, after) = rest.split_at(fitting.rfind(' ').unwrap_or(fitting.len()));
        wrapped.push(line.to_owned());
        rest = after.trim_start();
    }
    wrapped.push(cut(rest, columns));
    wrapped
}

/// As much as fits, and the rest.
fn split(text: &str, columns: usize) -> (&str, &str) {
    let mut used = 0;
    let beyond = text.char_indices().find(|(_, c)| {
        used += c.width().unwrap_or(0);
        used > columns
    });
    text.split_at(beyond.map_or(text.len(), |(index, _)| index))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_fitted_by_its_width_once_it_is_printable() {
        assert_eq!(cut("更新中です", 10), "更新中です");
        assert_eq!(cut("更新中です", 8), "更新...");
        assert_eq!(cut("a\nbcdef", 7), "a\\nb...");
        assert_eq!(wrap("one two three", 9, 3), ["one two", "three"]);
        assert_eq!(wrap("abcdefghijklmnop", 6, 2), ["abcdef", "ghi..."]);
    }
}
