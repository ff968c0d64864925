//! Where a coordinator listens.

use std::fmt;
use std::str::FromStr;

use http::Uri;
use lanemap_model::ParseError;

use crate::DEFAULT_PORT;

/// `https://host:port`, `http://host:port`, or a host with or without a port.
#[derive(Debug, Clone, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct Address {
    tls: Option<bool>,
    /// As in a URL, so an IPv6 address is in brackets.
    host: String,
    port: u16,
}

impl Address {
    pub fn uses_tls(&self) -> bool {
        self.tls == Some(true)
    }

    pub(super) fn or_tls(self, tls: bool) -> Self {
        Self { tls: self.tls.or(Some(tls)), ..self }
    }

    pub(super) fn host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", if self.uses_tls() { "https" } else { "http" }, self.host, self.port)
    }
}

impl FromStr for Address {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if let Some((_, after_password)) = text.rsplit_once('@') {
            return Err(ParseError::new(&format!("...@{after_password}"), "allowed: credentials go in a file"));
        }
        let parse = || {
            let uri: Uri = text.trim().parse().ok()?;
            let tls = match uri.scheme_str() {
                None => None,
                Some("http") => Some(false),
                Some("https") => Some(true),
                Some(_) => return None,
            };
            let host = uri.host().filter(|host| !host.is_empty())?;
            let port = match uri.authority()?.as_str().strip_prefix(host)? {
                "" => DEFAULT_PORT,
                port => port.strip_prefix(':')?.parse().ok()?,
            };
            let bare = matches!(uri.path(), "" | "/") && uri.query().is_none();
            bare.then(|| Self { tls, host: host.to_owned(), port })
        };
        parse().ok_or_else(|| ParseError::new(text, "a coordinator's address such as https://head:7447"))
    }
}

impl TryFrom<String> for Address {
    type Error = ParseError;

    fn try_from(text: String) -> Result<Self, ParseError> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scheme_and_port_may_be_left_out() {
        let full = |text: &str, tls| text.parse::<Address>().unwrap().or_tls(tls).to_string();
        assert_eq!(full("head", true), format!("https://head:{DEFAULT_PORT}"));
        assert_eq!(full(" head:80 ", false), "http://head:80");
        assert_eq!(full("HTTP://[::1]:9/", true), "http://[::1]:9");
    }

    #[test]
    fn what_is_not_an_address_is_refused_without_repeating_a_password() {
        for bad in ["", "ftp://head", "head:99999", "head:x", "http://head/v1", "http://", "https://me:hunter2@head"] {
            assert!(!bad.parse::<Address>().unwrap_err().to_string().contains("hunter2"));
        }
    }
}
