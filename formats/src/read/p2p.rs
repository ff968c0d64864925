//! The output of CUDA's p2pBandwidthLatencyTest, which never checks the data that it copies.

use itertools::Itertools;
use lanemap_model::{Engine, Flow, Gpu, Initiator, Load, Nanos, PciAddress, Report, Route, Vendor, limits};

use super::matrix::Matrix;
use super::paste::Line;
use super::results::{Results, figure, gpu};
use super::{ReadError, pci};

pub(super) fn read(lines: &[Line], blank: &Report) -> Result<Option<Report>, ReadError> {
    let mut results = Results::new("p2pBandwidthLatencyTest", Vendor::Nvidia, blank);
    // Only the command line, if it was pasted too, shows this.
    let mut engine = Engine::Copy;
    let (mut last_listed, mut has_matrix) = (None, false);
    let mut rest = lines;
    while let Some(&line) = rest.split_off_first() {
        if line.text.contains("p2pBandwidthLatencyTest") {
            engine = if line.text.contains("-sm_copy") { Engine::Kernel } else { Engine::Copy };
        } else if line.text.starts_with("Device:") && line.text.contains("pciBusID") {
            let (place, listed) = device(line.text).ok_or_else(|| line.error("this device's line is damaged"))?;
            results.list_gpu(line.number, place, listed)?;
            last_listed = Some(line);
        } else if line.says("Access Peer Device=") {
            let numbers = line.words().filter_map(|word| word.strip_prefix("Device=")?.parse().ok());
            let pair = numbers.filter(|place| *place < limits::GPUS).collect_tuple();
            let (from, to) = pair.ok_or_else(|| line.error("this line should name two devices"))?;
            results.set_access(gpu(from), gpu(to), !line.text.contains("CANNOT"));
        } else if line.text.contains("P2P") && line.text.contains("Matrix") && is_title(line) {
            let matrix = Matrix::take(line, &mut rest, None)?;
            results.count_gpus(matrix.line(), matrix.columns)?;
            record(line, &matrix, engine, &mut results)?;
            has_matrix = true;
        } else if line.words().next().is_some_and(|corner| corner == "D\\D") {
            return Err(line.error(
                "this matrix lacks the title above it, which says whether it is one-way and whether P2P was enabled",
            ));
        }
    }
    match last_listed {
        Some(line) if !has_matrix => Err(line.error("p2pBandwidthLatencyTest's output stops before its first matrix")),
        _ => Ok(has_matrix.then(|| results.finish())),
    }
}

fn is_title(line: Line) -> bool {
    let measures = line.text.contains("directional") || line.text.contains("Latency");
    line.says("P2P Connectivity Matrix")
        || (measures && (line.text.contains("=Enabled") || line.text.contains("=Disabled")))
}

/// From `Device: 0, NAME, pciBusID: c1, pciDeviceID: 0, pciDomainID:0`, whose address is in hex.
fn device(text: &str) -> Option<(usize, Gpu)> {
    let (head, address) = text.strip_prefix("Device:")?.split_once("pciBusID")?;
    let (place, name) = head.split_once(',')?;
    let (bus, device, domain) =
        address.split(',').filter_map(|field| Some(field.split_once(':')?.1.trim())).collect_tuple()?;
    let pci: PciAddress = format!("{domain}:{bus}:{device}").parse().ok()?;
    let name = pci::device_name(name.trim_end().trim_end_matches(','));
    Some((place.trim().parse().ok()?, Gpu { name, pci: Some(pci), ..Gpu::default() }))
}

fn record(title: Line, matrix: &Matrix, engine: Engine, results: &mut Results) -> Result<(), ReadError> {
    let has = |word| title.text.contains(word);
    for (row, column, number) in matrix.numbers()? {
        let (row, column) = (gpu(row), gpu(column));
        // Without peer access the "Enabled" matrices fall back to copying through the host.
        let direct = has("=Enabled") && results.reaches(row, column);
        if has("Connectivity") {
            results.set_access(row, column, number == Some(1.0));
        } else if has("Latency") {
            if let Some(microseconds) = number.filter(|time| *time > 0.0 && direct && row != column) {
                results.latency(row, column.into(), Ok(Nanos(microseconds * 1e3).rounded()));
                results.note("times a small copy for its latencies, which is not the same as one load");
            }
        } else if row == column {
            // The tool counts each byte twice inside a GPU: once read and once written.
            if has("Unidirectional") {
                let flow = Flow::new(Route::new(row, row), Engine::Copy);
                results.transfer(flow, Load::Alone, figure(number, 0.5, false));
            }
        } else {
            let (from, to, initiator) =
                if has("Reads") { (column, row, Initiator::Destination) } else { (row, column, Initiator::Source) };
            let flow =
                if direct { Flow::peer(from, to, engine, initiator) } else { Flow::staged(from, to, Engine::Copy) };
            let (load, share) = if has("Bidirectional") { (Load::Duplex, 0.5) } else { (Load::Alone, 1.0) };
            results.transfer(flow, load, figure(number, share, false));
        }
    }
    Ok(())
}
