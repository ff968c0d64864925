//! `--from`.

use lanemap_model::Report;
use lanemap_model::network::Network;

use crate::failure::{Failure, Result};

#[derive(Default)]
pub struct Loaded {
    pub reports: Vec<Report>,
    pub network: Network,
}

pub fn load(files: &[String]) -> Result<Loaded> {
    let mut loaded = Loaded::default();
    for file in files {
        let text = std::fs::read_to_string(file).map_err(Failure::usage)?;
        loaded.reports.extend(lanemap_formats::saved::read(&text).map_err(Failure::usage)?);
    }
    Ok(loaded)
}
