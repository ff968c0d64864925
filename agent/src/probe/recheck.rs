//! Measures again whatever the health rules doubt, so that noise never becomes a finding.

use std::collections::BTreeMap;

use itertools::Itertools;
use lanemap_model::health::{self, Thresholds};
use lanemap_model::{Figure, Flow, Load, Rate};

use super::measure::HOST_BYTES;
use super::series::Series;
use super::session::Session;
use crate::trial::Job;

const PASSES: usize = 4;
const SAMPLES_PER_PASS: usize = 3;

pub fn probe(session: &mut Session) {
    session.phase = "checking again";
    let mut again: BTreeMap<Flow, (Rate, Series)> = BTreeMap::new();
    for _ in 0..PASSES {
        let doubted = health::doubts(&session.report, &Thresholds::default());
        if doubted.is_empty() {
            return;
        }
        for &flow in &doubted {
            let Some(first) = session.report.transfer(flow, Load::Alone) else { continue };
            let Some(rate) = first.figure.rate() else { continue };
            let job = Job::new(flow, first.bytes.unwrap_or(HOST_BYTES));
            again.entry(flow).or_insert_with(|| (*rate, Series::together([job])));
        }
        let mut due = again.iter_mut().filter(|(flow, _)| doubted.contains(flow)).map(|(_, due)| due).collect_vec();
        session.sample(due.iter_mut().map(|(_, series)| series), SAMPLES_PER_PASS);
        for (first, series) in due {
            combine(session, first, series);
        }
    }
}

/// Other traffic only lowers a rate, so the better of the two medians stands.
fn combine(session: &mut Session, first: &Rate, series: &Series) {
    let Some(earlier) = series.trial.jobs().next().and_then(|job| session.report.transfer(job.flow, Load::Alone))
    else {
        return;
    };
    let figure = match series.figure(0) {
        Figure::Rate(later) => {
            let best = first.best.max(later.best);
            let worst = |rate: &Rate| rate.best * f64::from(1.0 - rate.spread);
            let spread = Rate::of(&[worst(first), worst(&later), best], true).map_or(0.0, |range| range.spread);
            let (median, samples) = (first.median.max(later.median), first.samples + later.samples);
            Figure::Rate(Rate { median, best, spread, samples, verified: true })
        }
        Figure::Gap(gap) if gap.is_failure() => Figure::Gap(gap),
        Figure::Gap(_) => return,
    };
    session.report.record(lanemap_model::Transfer { figure, ..*earlier });
}
