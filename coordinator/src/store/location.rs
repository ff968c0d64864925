//! Where a store is.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use url::Url;

/// It prints without any password.
#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(Url),
}

impl Location {
    pub fn holds_password(&self) -> bool {
        let Self::Postgres(url) = self else { return false };
        url.password().is_some() || url.query_pairs().any(|(key, _)| key == "password")
    }
}

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let path = match text.split_once("://") {
            Some(("postgres" | "postgresql", _)) => {
                let malformed = "the store's PostgreSQL URL is malformed; percent-encode any @ / ? # in a password";
                let url = Url::parse(text).map_err(|_| malformed)?;
                // An unescaped character has ended the password early, so the rest of it would be printed.
                let spilled = url.path().contains('@') || url.fragment().is_some();
                return if spilled { Err(malformed) } else { Ok(Self::Postgres(url)) };
            }
            Some(("sqlite", path)) => path,
            Some(_) => return Err("the store must be a file's path, or a URL that starts with postgres://"),
            None => text,
        };
        if ["", ":memory:"].contains(&path) {
            return Err("the store must be a file's path, since reports are acknowledged only once on disk");
        }
        Ok(Self::Sqlite(path.into()))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => path.display().fmt(f),
            Self::Postgres(url) => {
                write!(f, "postgres://{}", &url[url::Position::BeforeHost..url::Position::AfterPath])
            }
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_never_printed() {
        for text in ["postgres://app:hunter2@db:5433/fleet", "postgresql://app@db:5433/fleet?password=hunter2"] {
            let location: Location = text.parse().unwrap();
            assert!(location.holds_password());
            assert_eq!(format!("{location:?}"), "postgres://db:5433/fleet");
        }
        assert!("postgres://app:12/hunter2@db/fleet".parse::<Location>().is_err());
    }

    #[test]
    fn only_files_and_postgresql_are_stores() {
        assert_eq!("sqlite:///var/f.db".parse(), Ok(Location::Sqlite("/var/f.db".into())));
        for bad in ["", ":memory:", "mysql://db/fleet"] {
            assert!(bad.parse::<Location>().is_err(), "{bad}");
        }
    }
}
