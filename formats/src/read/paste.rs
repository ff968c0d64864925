//! Undoing what terminals, chat programs and forums do to a tool's output. Lines keep their numbers.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::ReadError;

/// No tool writes a longer line.
const LONGEST_LINE: usize = 64 << 10;

/// Drops colour codes, also those that have lost their escape character, a reply's quotation marks, a web page's code
/// tags, and what logs put before each line. Makes line ends and spaces plain.
pub(super) fn tidy(text: &str) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| {
        let escapes = r"\x1b\[[0-9;?]*[A-Za-z]|\x1b\][^\x07\n]{0,200}\x07|\x1b\(B";
        let remains = r"(?:\^\[|\\e|\\033|\\x1b|\\u001b|␛|\x{fffd})?\[[0-9;]+m";
        let invisible = r"\x{a0}|\x{feff}|\x{200b}";
        let timestamp = r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9:.]{8,18}(?:Z|[+-][0-9:]{5})(?: |$)";
        let margin = format!(r"(?mR:^(?:(?:> ?)*> |{timestamp}))");
        Regex::new(&format!(r"\r+\n?|{invisible}|{escapes}|{remains}|</?(?:pre|code)>|{margin}"))
            .expect("a valid pattern")
    });
    let mut plain = String::with_capacity(text.len());
    let mut kept_from = 0;
    for noise in NOISE.find_iter(text) {
        plain.push_str(&text[kept_from..noise.start()]);
        plain.push_str(match noise.as_str().chars().next() {
            Some('\r') => "\n",
            Some('\u{a0}') => " ",
            _ => "",
        });
        kept_from = noise.end();
    }
    unlabelled(plain + &text[kept_from..])
}

/// `srun --label`, pdsh and clush start each line with its task or host. Output from several is left as it is.
fn unlabelled(text: String) -> String {
    fn split(line: &str) -> Option<(&str, &str)> {
        let (label, rest) = line.trim_start_matches(' ').split_once(':')?;
        let is_name = !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c));
        (is_name && rest.chars().next().is_none_or(char::is_whitespace)).then_some((label, rest))
    }
    let labels = || text.lines().filter_map(split).map(|(label, _)| label);
    // The rest may be prompts and fences.
    let are_most = || labels().count() * 2 > text.lines().filter(|line| !line.trim().is_empty()).count();
    if labels().all_equal_value().is_ok_and(|label| label != "Device") && are_most() {
        return text.split_inclusive('\n').map(|line| split(line).map_or(line, |(_, rest)| rest)).collect();
    }
    text
}

/// A line that says something, without its indent.
#[derive(Debug, Clone, Copy)]
pub(super) struct Line<'a> {
    pub number: usize,
    pub text: &'a str,
    /// The file stops here without a line end, so perhaps in the middle of a word.
    pub unterminated: bool,
}

impl<'a> Line<'a> {
    pub fn new(number: usize, raw: &'a str) -> Option<Self> {
        let text = raw.trim();
        // Rules, code fences and the row under a Markdown table's heading.
        let decoration =
            text.starts_with("```") && text.len() < 20 || text.bytes().all(|byte| b"|-: `>".contains(&byte));
        let text = text.trim_matches('`');
        (!decoration && text.len() <= LONGEST_LINE).then_some(Self {
            number,
            text,
            unterminated: !raw.ends_with(['\n', '`']),
        })
    }

    /// Parted by white space, or by the bars of a Markdown table.
    pub fn words(self) -> impl Iterator<Item = &'a str> + Clone {
        self.text.split(|c: char| c.is_whitespace() || c == '|').filter(|word| !word.is_empty())
    }

    /// Whether these words stand together in it, however they are spaced.
    pub fn says(self, phrase: &str) -> bool {
        let first = phrase.split(' ').next().unwrap_or(phrase);
        self.text.contains(first) && self.words().collect::<Vec<_>>().join(" ").contains(phrase)
    }

    pub fn error(self, message: impl std::fmt::Display) -> ReadError {
        ReadError::at(self.number, message)
    }
}
