//! What a coordinator does unasked: noticing silent nodes, and trimming history.

use std::time::Duration;

use lanemap_model::{NodeName, Timestamp};
use rustc_hash::FxHashMap;
use tokio::time::{Instant, sleep};
use tonic::Status;

use crate::fleet::Node;
use crate::fleet::state::Conflict;
use crate::ledger::Edit;
use crate::server::{Context, Retention};
use crate::store::roll_call::{CoordinatorId, RollCall};
use crate::store::{StoreError, log};

/// Staleness is an edit like any other, made by the first coordinator to notice, so that all give one answer.
pub async fn mind_silence(context: &Context) {
    let mut roll = Roll { own: CoordinatorId(rand::random()), round: 0, others: FxHashMap::default() };
    // Nobody is blamed for a silence from before this coordinator could have heard them.
    let mut listening_since = Instant::now();
    loop {
        let started = Instant::now();
        let exchanged = roll.exchange(context).await;
        context.ledger.note_write(&exchanged);
        sleep(context.timing.heartbeat / 2).await;
        let was_held_up = started.elapsed() > context.timing.heartbeat * 2;
        if exchanged.is_err() || was_held_up || mark_silent(context, listening_since.elapsed()).await.is_err() {
            listening_since = Instant::now();
        }
    }
}

struct Roll {
    own: CoordinatorId,
    round: i64,
    /// Each other coordinator's last round, and when that was first seen.
    others: FxHashMap<CoordinatorId, (i64, Instant)>,
}

impl Roll {
    async fn exchange(&mut self, context: &Context) -> Result<(), StoreError> {
        let Context { ledger, timing, .. } = context;
        let heard_here = |node: &Node| {
            let silence = node.presence.silence_here().filter(|silence| *silence < timing.stale_after)?;
            Some((node.name.to_string(), silence.as_millis() as u64))
        };
        let (names, silence_ms) = ledger.fleet.view().members().filter_map(|node| heard_here(node)).unzip();
        let others =
            ledger.store.exchange_roll_calls(self.own, self.round + 1, &RollCall { names, silence_ms }).await?;
        // What was there at the start may be of any age.
        let is_first = self.round == 0;
        self.round += 1;
        self.others.retain(|id, _| others.iter().any(|(other, ..)| other == id));
        for (id, round, call) in others {
            match self.others.get(&id) {
                Some((known, since)) if *known == round => {
                    if since.elapsed() > timing.stale_after {
                        ledger.store.drop_roll_call(id).await?;
                    }
                    continue;
                }
                _ => self.others.insert(id, (round, Instant::now())),
            };
            let view = ledger.fleet.view();
            for (name, silence) in call.names.iter().zip(call.silence_ms).filter(|_| !is_first) {
                view.member(name).inspect(|node| node.presence.hear_of(Duration::from_millis(silence)));
            }
        }
        Ok(())
    }
}

async fn mark_silent(context: &Context, listened: Duration) -> Result<(), Status> {
    let Context { ledger, timing, .. } = context;
    let now = ledger.fleet.now();
    let has_gone_silent = |node: &Node| {
        let silence = node.presence.silence().unwrap_or_else(|| node.presence.age());
        !node.stale && silence.min(listened) > timing.stale_after
    };
    let conflict_is_over = |node: &Node| node.state.conflict.as_ref().is_some_and(|it| it.at + Conflict::LIFE < now.0);
    let is_due = |node: &Node| has_gone_silent(node) || conflict_is_over(node);
    let due = ledger.fleet.view().members().filter(|node| is_due(node)).map(|node| node.name.clone()).collect();
    let decide = |node: &Node| {
        if has_gone_silent(node) && node.state.reports == 0 && node.state.pause.reason.is_none() {
            return Some(Edit::removal(&node.name));
        }
        ledger.changed(node, |edited| {
            edited.state.stale |= has_gone_silent(node);
            // A forced probe that waited for an absent agent would strike at a time that nobody chose.
            edited.state.probe.take_if(|order| order.force && edited.state.stale);
            edited.state.conflict.take_if(|_| conflict_is_over(node));
            is_due(node)
        })
    };
    let edited = ledger.edit_each(due, &decide).await?;
    let view = ledger.fleet.view();
    let stale: Vec<_> = edited.iter().filter(|name| view.node(name.as_str()).is_some_and(|node| node.stale)).collect();
    match stale[..] {
        [] => {}
        [only] => tracing::warn!("{only} has gone silent, and is left out of placement"),
        [first, ..] => tracing::warn!("{first} and {} more have gone silent", stale.len() - 1),
    }
    Ok(())
}

/// Goes round the nodes one at a time, so that no step is long and the store is never busy with it.
pub async fn trim_history(context: &Context, retention: Retention) {
    const LONGEST_ROUND: Duration = Duration::from_secs(3600);
    const REMOVALS_LAST: u64 = 30 * 24 * 3600;
    let Context { ledger, .. } = context;
    let round = (retention.age / 4).clamp(Duration::from_millis(250), LONGEST_ROUND);
    loop {
        // From a random place, so that a coordinator that restarts often still reaches them all.
        let mut names: Vec<NodeName> = ledger.fleet.view().nodes().iter().map(|node| node.name.clone()).collect();
        let start = rand::random_range(0..=names.len());
        names.rotate_left(start);
        let gap = round / (names.len() as u32 + 1);
        for name in names {
            sleep(gap).await;
            let before = Timestamp(ledger.fleet.now().0.saturating_sub(retention.age.as_secs() + 1));
            // The ledger reports trouble with the store, and the next round makes up for this one.
            let _ = ledger.store.trim_history(&name, before, retention.reports).await;
        }
        sleep(gap).await;
        let before = Timestamp(ledger.fleet.now().0.saturating_sub(REMOVALS_LAST));
        let _ = log::forget_removals(&ledger.store, before).await;
    }
}
