//! Divides work among GPUs.

mod apportion;
mod throughput;
mod weights;

use itertools::Itertools;
use lanemap_model::graph::Basis;
use lanemap_model::{Gpu, GpuState, Timestamp};
use lanemap_proto::v1::{self, SplitBy};
use tonic::Status;

use super::affinity::failure;
use super::evidence::Grounds;
use super::selection::{Selected, select};
use super::{invalid, unmet};
use crate::fleet::{Node, View};
use apportion::Work;

/// A GPU that gets a share.
struct Worker<'a> {
    node: &'a Node,
    gpu: &'a Gpu,
    /// Its place among the GPUs asked for, left out or not.
    asked: usize,
}

impl Worker<'_> {
    /// What its map says of it, or of another of its model on the node.
    fn property(&self, of: fn(&Gpu) -> Option<u32>) -> Option<u32> {
        let alike =
            self.node.map.report.machine.gpus.iter().filter(|gpu| gpu.name.is_some() && gpu.name == self.gpu.name);
        std::iter::once(self.gpu).chain(alike).find_map(|gpu| of(gpu).filter(|value| *value > 0))
    }

    fn cores(&self) -> Option<u32> {
        self.property(|gpu| gpu.cuda_cores)
    }

    fn label(&self) -> String {
        format!("{}/{}", self.node.name, self.gpu.index)
    }
}

pub fn answer(view: &View, request: &v1::SplitRequest, now: Timestamp) -> Result<v1::SplitResponse, Status> {
    let by = method(request)?;
    let work = Work::new(request)?;
    let selection = select(view, &request.nodes, &request.gpus)?;
    let mut response = v1::SplitResponse { by: by.into(), ..Default::default() };
    let workers = workers(&selection, request, by, &mut response.left_out)?;
    let mut grounds = Grounds::default();
    let mut speeds = Vec::new();
    let counts = match by {
        SplitBy::Cores => work.by_cores(&cores(&workers, &mut response.notes)?),
        SplitBy::Weights => work.by_speeds(&weights::speeds(view, request, &selection, &workers)?),
        SplitBy::Throughput => {
            let job = throughput::Job::new(request, &workers)?;
            speeds = job.speeds(&mut grounds)?;
            let counts = work.by_speeds(&speeds.iter().map(|(speed, _)| *speed).collect_vec());
            let timed = |counts: Vec<u64>| (job.seconds(&counts), counts);
            let by_cores = cores(&workers, &mut Vec::new()).ok().map(|cores| timed(work.by_cores(&cores)));
            let (ours, to_beat) = (timed(counts), by_cores.as_ref().map(|(seconds, _)| *seconds));
            // With only a few blocks, where the part block falls or which links stay idle can favour the other.
            let (seconds, counts) = by_cores.filter(|(seconds, _)| *seconds < ours.0).unwrap_or(ours);
            response.seconds = Some(seconds);
            response.gain = to_beat.filter(|_| seconds > 0.0).map(|to_beat| to_beat / seconds);
            counts
        }
    };
    if speeds.is_empty() {
        selection.iter().for_each(|selected| grounds.add(&selected.node.map.report, Basis::Declared, []));
    }
    let mut start = request.first;
    let mut speeds = speeds.into_iter();
    for (worker, items) in workers.iter().zip(counts) {
        let (items_per_second, limited_by) = speeds.next().unzip();
        response.shares.push(v1::Share {
            node: worker.node.name.as_str().to_owned(),
            gpu: worker.gpu.index.0.into(),
            uuid: worker.gpu.uuid.clone(),
            items,
            start,
            end: start + items,
            cuda_cores: worker.cores(),
            items_per_second,
            limited_by,
        });
        start += items;
    }
    Ok(v1::SplitResponse { evidence: grounds.evidence(now), ..response })
}

fn method(request: &v1::SplitRequest) -> Result<SplitBy, Status> {
    let by = SplitBy::try_from(request.by).map_err(|_| invalid("split by cores, throughput or weights"))?;
    let costs = request.bytes_per_item != 0.0 || request.operations_per_item != 0.0;
    match (by, request.weights.is_empty()) {
        (SplitBy::Throughput, true) => Ok(by),
        (SplitBy::Throughput, false) => Err(invalid("weights replace the predicted throughput, so give only one")),
        _ if costs => Err(invalid("bytes and operations per item count only in a split by throughput")),
        (SplitBy::Weights, true) => Err(invalid("a split by weights needs a weight for each GPU")),
        (_, true) => Ok(SplitBy::Cores),
        (_, false) => Ok(SplitBy::Weights),
    }
}

fn workers<'a>(
    selection: &[Selected<'a>],
    request: &v1::SplitRequest,
    by: SplitBy,
    left_out: &mut Vec<v1::LeftOut>,
) -> Result<Vec<Worker<'a>>, Status> {
    let mut workers = Vec::new();
    let asked = selection.iter().flat_map(|selected| selected.each().map(|gpu| (selected.node, gpu)));
    for (asked, (node, gpu)) in asked.enumerate() {
        let hidden = gpu.state == GpuState::Hidden && request.gpus.is_empty();
        let reason = (failure(node, gpu.index).map(|reason| format!("failed: {reason}")))
            .or_else(|| node.stale.then(|| "its node is stale".to_owned()))
            .or_else(|| gpu.mig.then(|| "cut up by MIG".to_owned()))
            .or_else(|| hidden.then(|| "hidden by CUDA_VISIBLE_DEVICES".to_owned()));
        match reason {
            Some(reason) => {
                left_out.push(v1::LeftOut { node: node.name.to_string(), gpu: Some(gpu.index.0.into()), reason })
            }
            None => workers.push(Worker { node, gpu, asked }),
        }
    }
    let needs_cores = by == SplitBy::Cores || request.operations_per_item > 0.0;
    if needs_cores && workers.iter().any(|worker| worker.cores().is_some()) {
        left_out.extend(workers.extract_if(.., |worker| worker.cores().is_none()).map(|worker| v1::LeftOut {
            node: worker.node.name.to_string(),
            gpu: Some(worker.gpu.index.0.into()),
            reason: "its CUDA cores are unknown; --weights would give it a share".to_owned(),
        }));
    }
    match (workers.is_empty(), left_out.first()) {
        (true, None) => Err(unmet("there is no GPU")),
        (true, Some(first)) => Err(unmet(format!("no GPU can take work; the first is left out as {}", first.reason))),
        (false, _) => Ok(workers),
    }
}

/// Each worker's CUDA cores, or 1 for each if they are of one model whose cores are unknown.
fn cores(workers: &[Worker], notes: &mut Vec<String>) -> Result<Vec<u64>, Status> {
    let one_model = workers.iter().map(|worker| &worker.gpu.name).all_equal();
    if one_model && workers.iter().any(|worker| worker.cores().is_none()) {
        notes.push("The map does not give the GPUs' cores, so each counts the same.".to_owned());
        return Ok(vec![1; workers.len()]);
    }
    if workers.iter().any(|worker| worker.gpu.cuda_cores_estimated) {
        notes.push("Cores are an estimate where the architecture is unknown.".to_owned());
    }
    if !workers.iter().filter_map(|worker| worker.gpu.compute_capability).all_equal() {
        notes.push("Cores mislead across architectures: --weights takes speeds that you have measured.".to_owned());
    }
    let unknown = |worker: &Worker| {
        unmet(format!(
            "the map does not give the cores of {}: use --weights, or leave it out of --gpus",
            worker.label()
        ))
    };
    workers.iter().map(|worker| worker.cores().map(u64::from).ok_or_else(|| unknown(worker))).collect()
}
