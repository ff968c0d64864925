//! Why a file was refused, and where.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct ReadError {
    pub file: Option<String>,
    /// Counted from 1.
    pub line: Option<usize>,
    pub message: String,
}

impl ReadError {
    pub(crate) fn new(message: impl fmt::Display) -> Self {
        // Messages quote the file, which must not be able to drive the terminal or flood it.
        let message = message.to_string().chars().map(|c| if c.is_control() { ' ' } else { c }).take(600).collect();
        Self { file: None, line: None, message }
    }

    pub(crate) fn at(line: usize, message: impl fmt::Display) -> Self {
        Self { line: Some(line), ..Self::new(message) }
    }

    pub(crate) fn over_limit(line: usize, what: &str, limit: usize) -> Self {
        Self::at(line, format!("more {what} than the limit of {limit}"))
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{file}: ")?;
        }
        if let Some(line) = self.line {
            write!(f, "line {line}: ")?;
        }
        f.write_str(&self.message)
    }
}
