//! The search against plain enumeration.
