//! The `lanemap.v1` messages and services, and checked conversions to the model.
#![forbid(unsafe_code)]
