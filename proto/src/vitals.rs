//! Heartbeats' vitals, to and from the wire.

use lanemap_model::{Bytes, GpuVitals, NicVitals, Pcie, Vitals, limits};

use crate::v1;
use crate::wire::{Result, WireError, each, narrow_if_set, parse_if_set};

/// Of one GPU's Xid codes in one heartbeat. A storm repeats a few codes many times.
const MOST_XIDS: usize = 64;

impl From<Pcie> for v1::Pcie {
    fn from(pcie: Pcie) -> Self {
        Self { generation: pcie.generation.map(u32::from), width: pcie.width.map(u32::from) }
    }
}

pub(crate) fn pcie(wire: Option<v1::Pcie>) -> Result<Pcie> {
    let wire = wire.unwrap_or_default();
    Ok(Pcie { generation: narrow_if_set(wire.generation)?, width: narrow_if_set(wire.width)? })
}

impl From<&Vitals> for v1::Vitals {
    fn from(vitals: &Vitals) -> Self {
        let gpu = |gpu: &GpuVitals| v1::GpuVitals {
            uuid: gpu.uuid.clone(),
            pci: gpu.pci.map(|address| address.to_string()),
            busy: gpu.busy,
            lost: gpu.lost,
            free_memory_bytes: gpu.free_memory_bytes.map(|bytes| bytes.0),
            pcie: Some(gpu.pcie.into()),
            replays: gpu.replays,
            nvlinks_up: gpu.nvlinks_up.map(u32::from),
            xids: distinct(&gpu.xids),
        };
        Self {
            driver_version: vitals.driver_version.clone(),
            gpus: vitals.gpus.iter().map(gpu).collect(),
            nics: vitals.nics.iter().map(|nic| v1::NicVitals { name: nic.name.clone(), up: nic.up }).collect(),
        }
    }
}

impl TryFrom<v1::Vitals> for Vitals {
    type Error = WireError;

    fn try_from(wire: v1::Vitals) -> Result<Self> {
        if wire.gpus.len() > limits::GPUS || wire.nics.len() > limits::NICS {
            let (gpus, nics) = (limits::GPUS, limits::NICS);
            return Err(WireError::Other(format!("vitals may list at most {gpus} GPUs and {nics} NICs")));
        }
        let uuids = wire.gpus.iter().flat_map(|gpu| &gpu.uuid);
        let mut texts = wire.driver_version.iter().chain(uuids).chain(wire.nics.iter().map(|nic| &nic.name));
        if texts.any(|text| text.len() > limits::TEXT_BYTES || text.contains(char::is_control)) {
            return Err(WireError::Other("a name in the vitals is too long or holds a control character".into()));
        }
        let gpu = |gpu: v1::GpuVitals| {
            Ok(GpuVitals {
                uuid: gpu.uuid,
                pci: parse_if_set(gpu.pci)?,
                busy: gpu.busy,
                lost: gpu.lost,
                free_memory_bytes: gpu.free_memory_bytes.map(Bytes),
                pcie: pcie(gpu.pcie)?,
                replays: gpu.replays,
                nvlinks_up: narrow_if_set(gpu.nvlinks_up)?,
                xids: distinct(&gpu.xids),
            })
        };
        Ok(Self {
            driver_version: wire.driver_version,
            gpus: each(wire.gpus, gpu)?,
            nics: each(wire.nics, |nic| Ok(NicVitals { name: nic.name, up: nic.up }))?,
        })
    }
}

fn distinct(xids: &[u32]) -> Vec<u32> {
    let mut codes = Vec::new();
    for xid in xids {
        if codes.len() < MOST_XIDS && !codes.contains(xid) {
            codes.push(*xid);
        }
    }
    codes
}
