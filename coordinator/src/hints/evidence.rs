//! What an answer rests on, and how old that is.

use lanemap_model::graph::Basis;
use lanemap_model::{Origin, Report, Route, Timestamp};
use lanemap_proto::v1;

#[derive(Debug, Clone, Default)]
pub struct Grounds {
    basis: Option<Basis>,
    maps: Option<Origin>,
    figures: Option<Origin>,
    oldest: Option<Timestamp>,
}

fn blend(known: Option<Origin>, more: Origin) -> Option<Origin> {
    Some(if known.is_none_or(|known| known == more) { more } else { Origin::Mixed })
}

impl Grounds {
    /// Adds a map, and its figures on `routes`.
    pub fn add(&mut self, report: &Report, basis: Basis, routes: impl IntoIterator<Item = Route>) {
        self.basis = self.basis.max(Some(basis));
        self.maps = blend(self.maps, report.origin);
        self.date(report.origin, report.at);
        let figures = routes.into_iter().filter_map(|route| report.transfers_on(route).first());
        let mut any = false;
        for transfer in figures {
            self.figures = blend(self.figures, transfer.origin);
            self.date(transfer.origin, transfer.at);
            any = true;
        }
        if !any && basis == Basis::Measured {
            self.figures = blend(self.figures, report.origin);
        }
    }

    pub fn include(&mut self, other: &Self) {
        self.basis = self.basis.max(other.basis);
        self.maps = other.maps.into_iter().fold(self.maps, blend);
        self.figures = other.figures.into_iter().fold(self.figures, blend);
        self.oldest = self.oldest.into_iter().chain(other.oldest).min();
    }

    fn date(&mut self, origin: Origin, at: Timestamp) {
        if origin != Origin::Imported {
            self.oldest = Some(self.oldest.map_or(at, |oldest| oldest.min(at)));
        }
    }

    /// A figure is only called measured if Lanemap measured it on real hardware.
    pub fn word(&self, basis: Basis) -> String {
        match (basis, self.figures) {
            (Basis::Measured, Some(origin)) => origin.to_string(),
            _ => basis.to_string(),
        }
    }

    pub fn evidence(&self, now: Timestamp) -> Option<v1::Evidence> {
        Some(v1::Evidence {
            basis: self.word(self.basis?),
            origin: self.maps?.to_string(),
            age_seconds: self.oldest.map(|oldest| now.since(oldest).as_secs()),
        })
    }
}
