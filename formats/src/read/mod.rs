//! Other tools' descriptions and measurements of one machine.
