//! The machine that an agent or a command looks at.

use lanemap_model::{NodeName, Report, Vitals};

use crate::probe::{Options, ProbeError, Stop, Watcher};

#[derive(Debug, Clone)]
pub enum Target {
    Live,
}

impl Target {
    /// The machine as declared, with nothing copied.
    pub fn discover(&self, _name: Option<NodeName>) -> Result<Report, ProbeError> {
        unimplemented!()
    }

    /// Blocks until the probe ends. A stopped probe returns what it had measured.
    pub fn probe(&self, _: &Options, _: &dyn Watcher, _: &Stop) -> Result<Report, ProbeError> {
        unimplemented!()
    }

    /// A look that takes no GPU context. It blocks, but never past a deadline.
    pub fn vitals(&self) -> Result<Vitals, ProbeError> {
        unimplemented!()
    }
}
