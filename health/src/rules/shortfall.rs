//! How far a rate is under what was expected of it, and how much that proves.

use lanemap_model::Load;

use super::{Context, Expected, Reading};
use crate::{Cause, Evidence, Finding, Part, Reference, Rule, Severity, Thresholds};

#[derive(Debug, Clone)]
pub struct Shortfall {
    pub reading: Reading,
    pub expected: Expected,
    /// `Info` when the samples were too disturbed to say.
    pub severity: Severity,
}

impl Shortfall {
    pub fn of(reading: &Reading, expected: &Expected, thresholds: &Thresholds) -> Option<Self> {
        let is_alone = reading.load == Load::Alone;
        let is_severe = expected.can_fail && reading.rate.best <= expected.gbps * thresholds.fail_ratio;
        let is_low = is_severe || reading.rate.best < expected.floor(thresholds);
        // Under load, healthy links carry as little as a third of their nominal rate.
        if !is_low || (!is_alone && expected.basis != Reference::Siblings) {
            return None;
        }
        let severity = match reading.is_steady(thresholds) {
            false => Severity::Info,
            true if is_severe && is_alone && reading.is_confirmed(thresholds) => Severity::Fail,
            true => Severity::Warn,
        };
        Some(Self { reading: *reading, expected: expected.clone(), severity })
    }

    fn ratio(&self) -> f64 {
        self.reading.rate.best / self.expected.gbps
    }

    /// The most severe, and among those the furthest under.
    pub fn worst<'s>(shortfalls: impl IntoIterator<Item = &'s Self>) -> Option<&'s Self> {
        shortfalls.into_iter().max_by(|a, b| a.severity.cmp(&b.severity).then(b.ratio().total_cmp(&a.ratio())))
    }

    pub fn at_most(self, severity: Severity) -> Self {
        Self { severity: self.severity.min(severity), ..self }
    }

    /// Under `rule`, unless the link was too busy to judge. `pairs` counts the pairs of GPUs that are slow.
    pub fn finding(
        &self,
        context: &Context,
        rule: Rule,
        part: Part,
        pairs: usize,
        suspected: Option<Cause>,
    ) -> Finding {
        let Reading { flow, rate, load, .. } = self.reading;
        let (rule, suspected) = if self.severity == Severity::Info { (Rule::Busy, None) } else { (rule, suspected) };
        let finding = Finding::new(context.machine, self.severity, rule, part, Evidence::Slow { flow, load, pairs });
        Finding {
            rate_only: true,
            suspected,
            ..finding.rates(rate.best, self.expected.gbps, self.expected.basis.clone())
        }
    }
}
