//! Speeds that the user measured.

use std::collections::hash_map::Entry;

use itertools::Itertools;
use lanemap_proto::v1;
use rustc_hash::FxHashMap;
use tonic::Status;

use super::Worker;
use crate::fleet::View;
use crate::hints::invalid;
use crate::hints::selection::{Model, Selected, parse_gpus, select};

/// Each is compared with every GPU.
const MOST_MODELS: usize = 64;

/// By worker. A weight for a GPU outranks one for its model, and a fuller name of the model outranks a shorter.
pub fn speeds(
    view: &View,
    request: &v1::SplitRequest,
    selection: &[Selected],
    workers: &[Worker],
) -> Result<Vec<f64>, Status> {
    let weights = &request.weights;
    if let Some(weight) = weights.iter().find(|weight| !(weight.speed.is_finite() && weight.speed >= 0.0)) {
        return Err(invalid(format!("{} is not a possible speed", weight.speed)));
    }
    let speeds = match weights.iter().filter(|weight| weight.of.is_empty()).count() {
        0 => by_name(view, request, selection, workers)?,
        unnamed if unnamed == weights.len() => in_order(view, request, selection, workers)?,
        _ => return Err(invalid("name a GPU or a model in every weight, or in none")),
    };
    if speeds.iter().all(|speed| *speed == 0.0) {
        Err(invalid("every usable GPU has a weight of 0"))
    } else {
        Ok(speeds)
    }
}

/// In the order of the request's GPUs if it lists them, and otherwise by node and index.
fn in_order(
    view: &View,
    request: &v1::SplitRequest,
    selection: &[Selected],
    workers: &[Worker],
) -> Result<Vec<f64>, Status> {
    let asked: usize = selection.iter().map(|selected| selected.gpus.len()).sum();
    if asked != request.weights.len() {
        return Err(invalid(format!("there are {asked} GPUs, but {} weights", request.weights.len())));
    }
    if request.gpus.is_empty() {
        return Ok(workers.iter().map(|worker| request.weights[worker.asked].speed).collect());
    }
    let mut speeds = request.weights.iter().map(|weight| weight.speed);
    let mut of_gpus = FxHashMap::default();
    for text in &request.gpus {
        for selected in select(view, nodes_to_search(request, text), std::slice::from_ref(text))? {
            for gpu in selected.gpus.iter() {
                of_gpus.entry((&selected.node.name, gpu)).or_insert_with(|| speeds.next());
            }
        }
    }
    let speed = |worker: &Worker| of_gpus.get(&(&worker.node.name, worker.gpu.index)).copied().flatten();
    workers
        .iter()
        .map(|worker| speed(worker).ok_or_else(|| invalid(format!("{} has no weight", worker.label()))))
        .collect()
}

fn nodes_to_search<'a>(request: &'a v1::SplitRequest, gpus: &str) -> &'a [String] {
    if gpus.contains('/') { &[] } else { &request.nodes }
}

fn by_name(
    view: &View,
    request: &v1::SplitRequest,
    selection: &[Selected],
    workers: &[Worker],
) -> Result<Vec<f64>, Status> {
    let mut of_gpus = FxHashMap::default();
    let mut of_models = Vec::new();
    let mut unanchored = 0;
    for weight in &request.weights {
        let node = parse_gpus(&weight.of).ok().map(|(node, _)| node);
        unanchored += usize::from(node.flatten().is_none());
        if unanchored > MOST_MODELS + lanemap_model::limits::GPUS {
            return Err(invalid("write NODE/GPU in so long a list of weights"));
        }
        let nodes = nodes_to_search(request, &weight.of);
        // A number that is no GPU's index, such as 4090, is a model.
        match node.map(|_| select(view, nodes, std::slice::from_ref(&weight.of))) {
            Some(Ok(named)) => {
                let gpus = named.iter().flat_map(|selected| selected.gpus.iter().map(|gpu| (&selected.node.name, gpu)));
                of_gpus.extend(gpus.map(|(node, gpu)| ((node.clone(), gpu), weight.speed)));
            }
            _ => {
                let model = Model::new(&weight.of);
                if !selection.iter().flat_map(Selected::each).any(|gpu| model.matches(gpu)) {
                    return Err(invalid(format!("{:.80?} is neither one of the GPUs nor the model of one", weight.of)));
                }
                of_models.push((model, weight.speed));
            }
        }
    }
    let mut of_names = FxHashMap::default();
    for worker in workers.iter().filter(|worker| !of_gpus.contains_key(&(worker.node.name.clone(), worker.gpu.index))) {
        if let Entry::Vacant(entry) = of_names.entry(&worker.gpu.name) {
            entry.insert(by_model(&of_models, worker)?);
        }
    }
    let own = |worker: &Worker| of_gpus.get(&(worker.node.name.clone(), worker.gpu.index)).copied();
    Ok(workers.iter().map(|worker| own(worker).unwrap_or_else(|| of_names[&worker.gpu.name])).collect())
}

fn by_model(weights: &[(Model, f64)], worker: &Worker) -> Result<f64, Status> {
    let fitting = weights.iter().filter(|(model, _)| model.matches(worker.gpu)).collect_vec();
    let fullest = fitting.iter().filter(|(model, _)| !fitting.iter().any(|(other, _)| other.narrows(model)));
    fullest.map(|(_, speed)| *speed).all_equal_value().map_err(|_| match fitting.len() {
        0 => invalid(format!("{} has no weight", worker.label())),
        _ => invalid(format!("several weights fit {}: name its model more fully in one", worker.label())),
    })
}
