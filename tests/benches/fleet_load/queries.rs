//! A scheduler's questions, timed from the client's side over gRPC with TLS.

use std::time::{Duration, Instant};

use lanemap_proto::Connection;
use lanemap_proto::v1::hints_client::HintsClient;
use lanemap_proto::v1::{AffinityRequest, CheckRequest, ListNodesRequest, PlaceRequest};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

use crate::machines::name;

/// Of each small query, for one of the large.
const SMALL_PER_LARGE: usize = 10;

/// In milliseconds.
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
}

impl From<Vec<f64>> for Percentiles {
    fn from(mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        let at = |share: f64| times[(times.len() as f64 * share).ceil() as usize - 1];
        Self { p50: at(0.5), p99: at(0.99) }
    }
}

pub struct Queries {
    pub affinity: Percentiles,
    pub four: Percentiles,
    pub thousand: Percentiles,
    pub list_ms: f64,
    pub check_ms: f64,
}

pub async fn place(connection: &Connection, count: u32) {
    let answer = HintsClient::new(connection.clone()).place(PlaceRequest { count, ..Default::default() }).await;
    assert_eq!(answer.expect("a placement").get_ref().ranks.len(), count as usize);
}

async fn timed<T>(query: impl Future<Output = T>) -> f64 {
    // A gap, so that queries meet the other work at any point of it, and find the coordinator's threads asleep.
    tokio::time::sleep(Duration::from_millis(1)).await;
    let started = Instant::now();
    query.await;
    started.elapsed().as_secs_f64() * 1e3
}

/// Every answer counts, the very first of each kind included.
pub async fn time(connection: &Connection, nodes: usize, duration: Duration) -> Queries {
    let (mut affinity, mut four, mut thousand) = (Vec::new(), Vec::new(), Vec::new());
    let (started, mut random) = (Instant::now(), Pcg64::seed_from_u64(1));
    while started.elapsed() < duration {
        for _ in 0..SMALL_PER_LARGE {
            let request = AffinityRequest { nodes: vec![name(random.random_range(0..nodes))], ..Default::default() };
            let ask = async {
                let answer = HintsClient::new(connection.clone()).affinity(request).await;
                assert_eq!(answer.expect("an affinity").get_ref().ranks.len(), 8);
            };
            affinity.push(timed(ask).await);
            four.push(timed(place(connection, 4)).await);
        }
        thousand.push(timed(place(connection, 1024)).await);
    }
    eprintln!("  {} small queries of each kind and {} large", four.len(), thousand.len());

    let list = async {
        let fleet = connection.fleet().list_nodes(ListNodesRequest::default()).await.expect("a list").into_inner();
        assert!(fleet.nodes.len() == nodes && fleet.nodes.iter().all(|node| !node.stale));
    };
    let check = async { connection.fleet().check(CheckRequest::default()).await.expect("a verdict") };
    let (list_ms, check_ms) = (timed(list).await, timed(check).await);
    Queries { affinity: affinity.into(), four: four.into(), thousand: thousand.into(), list_ms, check_ms }
}
