//! Callers, and what each may change.

use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use lanemap_model::{NodeName, Timestamp, keywords};
use tonic::Status;

keywords! {
    pub enum Role {
        /// Enrols a node under a name that is free, and nothing else.
        Join,
        Reader,
        /// Reads, and reports about itself.
        Node,
        /// Reads, gives orders and removes nodes. It cannot report.
        Operator,
    }
}

/// What the authority vouches for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Identity {
    pub role: Role,
    pub name: NodeName,
    pub(super) expires: Timestamp,
    /// What revokes it: a node's key, or anybody else's name.
    pub(super) id: String,
}

impl Identity {
    pub(super) fn named(role: Role, name: NodeName, expires: Timestamp) -> Self {
        Self { role, id: Self::id_of_name(&name), name, expires }
    }

    pub(super) fn id_of_name(name: &NodeName) -> String {
        format!("name:{name}")
    }

    pub(super) fn check_expiry(&self) -> Result<(), Status> {
        if Timestamp::from(SystemTime::now()) <= self.expires {
            return Ok(());
        }
        Err(Status::unauthenticated(format!("the credentials of {self} expired at {}", self.expires)))
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (role {})", self.name, self.role)
    }
}

#[derive(Debug, Clone)]
pub enum Caller {
    /// A process on this machine, where the coordinator has no credentials to ask for. It may do anything.
    Local,
    Known(Arc<Identity>),
    /// With the reason that its credentials, if it showed any, were not taken.
    Unknown(Option<Status>),
}

impl Caller {
    /// A request that did not pass the guard is nobody's.
    pub fn of(extensions: &http::Extensions) -> &Self {
        extensions.get().unwrap_or(&Self::Unknown(None))
    }

    pub fn may_operate(&self) -> Result<(), Status> {
        self.require(|identity| identity.role == Role::Operator, format_args!("do this: it needs an operator"))
    }

    pub fn may_report(&self, node: &NodeName) -> Result<(), Status> {
        let is_that_node = |identity: &Identity| identity.role == Role::Node && identity.name == *node;
        self.require(is_that_node, format_args!("report as {node}: only that node may"))
    }

    pub(super) fn may_read(&self) -> Result<(), Status> {
        self.require(|identity| identity.role != Role::Join, format_args!("do anything but enrol a node"))
    }

    /// A node that the store has no record of, as after its loss, may bring its own valid certificate.
    pub(super) fn may_enrol(&self, node: &NodeName, key: &str) -> Result<(), Status> {
        let allowed =
            |identity: &Identity| identity.role == Role::Join || (identity.id == key && identity.name == *node);
        self.require(allowed, format_args!("enrol {node}: that needs a join token"))
    }

    fn require(&self, allowed: impl FnOnce(&Identity) -> bool, action: fmt::Arguments<'_>) -> Result<(), Status> {
        match self {
            Self::Local => Ok(()),
            Self::Known(identity) if allowed(identity) => Ok(()),
            Self::Known(identity) => Err(Status::permission_denied(format!("{identity} may not {action}"))),
            Self::Unknown(Some(reason)) => Err(reason.clone()),
            Self::Unknown(None) => Err(Status::unauthenticated(
                "this coordinator needs a token or a client certificate; in a browser, give a token as the password",
            )),
        }
    }
}

impl fmt::Display for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local => f.write_str("a local user"),
            Self::Known(identity) => identity.fmt(f),
            Self::Unknown(_) => f.write_str("an unknown caller"),
        }
    }
}
