//! The fleet's side of the streams.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, future, stream};
use lanemap_coordinator::access::{Authority, Role};
use lanemap_model::Vitals;
use lanemap_proto::connect::Remote;
use lanemap_proto::v1::Submission;
use lanemap_testkit::fleet::Link;
use rayon::prelude::*;
use tokio::sync::{mpsc, oneshot};

use crate::machines::{Probed, name};

/// Real agents spread their dialling by backing off at random.
const DIALLING_AT_ONCE: usize = 256;

pub fn remote(url: &str, authority: &Authority, role: Role, name: &str) -> Remote {
    let credentials = authority.issue(role, &name.parse().expect("a name"), Duration::from_secs(3600));
    Remote::new(vec![url.parse().expect("a URL")], Some(credentials.expect("a certificate"))).expect("a TLS address")
}

pub fn enrol(url: &str, authority: &Authority, nodes: usize) -> Vec<Remote> {
    (0..nodes).into_par_iter().map(|node| remote(url, authority, Role::Node, &name(node))).collect()
}

type Errand = (Submission, oneshot::Sender<()>);

/// Dropping it ends the streams.
pub struct Agents(Vec<mpsc::UnboundedSender<Errand>>);

impl Agents {
    pub async fn attach(remotes: &[Remote], probed: &Probed) -> Self {
        let attach = |(node, remote): (usize, &Remote)| {
            let (remote, vitals, phase) = (remote.clone(), probed.vitals(node), node as f64 / remotes.len() as f64);
            tokio::spawn(async move {
                let link = Link::open(&remote, &name(node), "load").await.expect("a stream");
                let (errands, queue) = mpsc::unbounded_channel();
                tokio::spawn(live(link, vitals, phase, queue));
                errands
            })
        };
        let agents = stream::iter(remotes.iter().enumerate()).map(attach).buffered(DIALLING_AT_ONCE);
        Self(agents.map(|agent| agent.expect("an agent")).collect().await)
    }

    /// Ends when it is acknowledged.
    pub fn submit(&self, node: usize, submission: Submission) -> impl Future<Output = ()> + use<> {
        let (done, acknowledged) = oneshot::channel();
        self.0[node].send((submission, done)).expect("a live agent");
        async { acknowledged.await.expect("an acknowledgement") }
    }

    /// Every node sends at the same instant, as after an outage. Returns reports stored a second.
    pub async fn flood(&self, probed: &Probed, sequence: u64) -> f64 {
        let reports: Vec<_> = (0..self.0.len()).into_par_iter().map(|node| probed.submission(node, sequence)).collect();
        let started = Instant::now();
        future::join_all(reports.into_iter().enumerate().map(|(node, report)| self.submit(node, report))).await;
        self.0.len() as f64 / started.elapsed().as_secs_f64()
    }
}

/// Sends heartbeats at the pace that the coordinator asks for, and reports when told to.
async fn live(mut link: Link, vitals: Vitals, phase: f64, mut errands: mpsc::UnboundedReceiver<Errand>) {
    let period = Duration::from_millis(link.welcome.heartbeat_ms);
    let mut beats = tokio::time::interval_at(tokio::time::Instant::now() + period.mul_f64(phase), period);
    loop {
        tokio::select! {
            _ = beats.tick() => link.beat(&vitals).await,
            errand = errands.recv() => {
                let Some((submission, done)) = errand else { return };
                assert_eq!(link.submit(submission).await.expect("an acknowledgement"), "");
                let _ = done.send(());
            }
        }
    }
}
