//! What all conversions from the wire share.

use std::str::FromStr;

use lanemap_model::{InvalidReport, ParseError};

/// Why a message was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error(transparent)]
    Malformed(#[from] prost::DecodeError),
    #[error(transparent)]
    Text(#[from] ParseError),
    #[error(transparent)]
    Invalid(#[from] InvalidReport),
    #[error("{0} is too large for an index or a count")]
    OutOfRange(u32),
    #[error("{0}")]
    Other(String),
}

impl From<WireError> for tonic::Status {
    fn from(error: WireError) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

pub(crate) type Result<T> = std::result::Result<T, WireError>;

/// Protobuf has no integer under 32 bits.
pub(crate) fn narrow<T: TryFrom<u32>>(number: u32) -> Result<T> {
    number.try_into().map_err(|_| WireError::OutOfRange(number))
}

pub(crate) fn narrow_if_set<T: TryFrom<u32>>(number: Option<u32>) -> Result<Option<T>> {
    number.map(narrow).transpose()
}

pub(crate) fn parse_if_set<T: FromStr<Err = ParseError>>(text: Option<String>) -> Result<Option<T>> {
    Ok(text.map(|text| text.parse()).transpose()?)
}

/// Converts each item, leaving out those of a kind from a later release. The result has no spare room, since a
/// coordinator keeps it for as long as the node lasts.
pub(crate) fn known<W, T>(items: Vec<W>, mut convert: impl FnMut(W) -> Option<Result<T>>) -> Result<Vec<T>> {
    let mut converted = Vec::with_capacity(items.len());
    for item in items {
        converted.extend(convert(item).transpose()?);
    }
    Ok(converted)
}

pub(crate) fn each<W, T>(items: Vec<W>, mut convert: impl FnMut(W) -> Result<T>) -> Result<Vec<T>> {
    known(items, |item| Some(convert(item)))
}

/// An enum of the model that has a counterpart on the wire.
pub(crate) trait Keyword: Sized {
    fn to_wire(self) -> i32;
    /// `None` for an unspecified value, or one from a later release.
    fn from_wire(number: i32) -> Option<Self>;
}

macro_rules! same_keywords {
    ($($name:ident { $($variant:ident),+ })+) => {$(
        impl $crate::wire::Keyword for $name {
            fn to_wire(self) -> i32 {
                match self { $(Self::$variant => $crate::v1::$name::$variant.into()),+ }
            }

            fn from_wire(number: i32) -> Option<Self> {
                match $crate::v1::$name::try_from(number).ok()? {
                    $($crate::v1::$name::$variant => Some(Self::$variant),)+
                    $crate::v1::$name::Unspecified => None,
                }
            }
        }
    )+};
}
pub(crate) use same_keywords;
