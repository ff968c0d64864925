//! A node's past reports, the latest first.

use lanemap_formats::draw::counted;
use lanemap_formats::draw::html::{pill, scroller};
use lanemap_model::Timestamp;
use lanemap_proto::v1::{LinkChange, PastReport};
use maud::{Markup, html};

use super::frame::ago;

const MOST_ROWS: usize = 30;
const MOST_CHANGES: usize = 12;

/// Reports that changed nothing share the row of the one before them.
pub fn draw(reports: &[PastReport], now: Timestamp) -> Markup {
    let runs = || reports.chunk_by(|before, after| after.changes.is_empty() && after.status == before.status);
    let table = html! {
        table.list.history {
            tr { th { "Since" } th { "Status" } th { "What changed" } th.number { "Reports" } }
            @for run in runs().rev().take(MOST_ROWS) { (row(&run[0], run.len(), now)) }
        }
    };
    html! {
        div.panel { (scroller("History", table)) }
        @if let more @ 1.. = runs().count().saturating_sub(MOST_ROWS) {
            p.quiet { code { "lanemap history" } " lists " (counted(more, "earlier change")) "." }
        }
    }
}

fn row(first: &PastReport, reports: usize, now: Timestamp) -> Markup {
    html! {
        tr {
            td.age { (ago(Timestamp(first.at), now)) }
            td { (pill(&first.status)) }
            td {
                @for LinkChange { gpu, what, before, after } in first.changes.iter().take(MOST_CHANGES) {
                    p { @if let Some(gpu) = gpu { "gpu" (gpu) " " } (what) ": " (before) " → " strong { (after) } }
                }
                @if let more @ 1.. = first.changes.len().saturating_sub(MOST_CHANGES) { p.quiet { "and " (more) " more" } }
                @for failure in &first.failures { p.quiet { (failure) } }
                @if first.changes.is_empty() && first.failures.is_empty() { span.quiet { "–" } }
            }
            td.number { (reports) @if first.simulated { span.quiet { ", simulated" } } }
        }
    }
}
