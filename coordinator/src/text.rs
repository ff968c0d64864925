//! Free text from agents and operators.

const MOST_CHARACTERS: usize = 300;

/// One short line that is safe in a terminal or a log.
pub fn printable(text: &str) -> String {
    text.chars().take(MOST_CHARACTERS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
