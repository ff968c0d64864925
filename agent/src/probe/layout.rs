//! What the probes need to know of the machine under test.

use lanemap_model::infer::{Inferred, Locality};
use lanemap_model::{Bytes, Gpu, GpuIndex, GpuState, NumaId};

use super::measure::LARGEST;
use super::session::Session;

impl Session<'_> {
    /// The GPUs whose figures belong in the report, if only as gaps that say why they are lacking.
    pub fn accounted_gpus(&self) -> Vec<GpuIndex> {
        let in_scope = |gpu: &&Gpu| !matches!(gpu.state, GpuState::NotAsked | GpuState::Hidden | GpuState::Unsupported);
        self.report.machine.gpus.iter().filter(in_scope).map(|gpu| gpu.index).collect()
    }

    pub fn is_sound(&self, (a, b): (GpuIndex, GpuIndex)) -> bool {
        [a, b].iter().all(|gpu| self.report.machine.gpu(*gpu).is_some_and(|gpu| gpu.state == GpuState::Ok))
    }

    /// True as well for a GPU that the driver was never asked about, whose figures are gaps anyway.
    pub fn has_peer_access(&self, (a, b): (GpuIndex, GpuIndex)) -> bool {
        self.report.machine.peer_access(a, b).unwrap_or(true)
    }

    /// The GPU's declared NUMA node if buffers may come from it, else the first that they may.
    pub fn home(&self, gpu: GpuIndex) -> Option<NumaId> {
        let declared = self.report.machine.declared_home(gpu).filter(|numa| self.memory_nodes.contains(numa));
        declared.or(self.memory_nodes.first().copied())
    }

    /// As [`Session::home`], unless the measurements say otherwise.
    pub fn home_given(&self, inferred: &Inferred, gpu: GpuIndex) -> Option<NumaId> {
        let declared = self.home(gpu);
        match inferred.localities.get(usize::from(gpu)) {
            Some(Locality::Nearest(nodes)) if !declared.is_some_and(|numa| nodes.contains(&numa)) => {
                nodes.first().copied()
            }
            _ => declared,
        }
    }

    pub fn gpu_cache(&self, gpu: GpuIndex) -> Option<Bytes> {
        Some(self.report.machine.gpu(gpu)?.cuda.as_ref()?.l2_cache_bytes).filter(|bytes| bytes.0 > 0)
    }

    /// The largest sample of which a few fit on each of these GPUs.
    pub fn largest_sample(&self, gpus: impl IntoIterator<Item = GpuIndex>) -> Bytes {
        let free = gpus.into_iter().filter_map(|gpu| self.report.machine.gpu(gpu)?.free_memory()).min();
        free.map_or(LARGEST, |free| Bytes::mib(free.0 >> 23).clamp(Bytes::mib(32), LARGEST))
    }
}
