//! What the CUDA driver says of the GPUs that it shows to this process.

use lanemap_kernels::{Attribute, Device, Result};
use lanemap_model::{Bytes, ComputeCapability, CudaProperties, Gpu, PciAddress};

#[derive(Debug, Clone, Default)]
pub struct CudaGpu {
    pub gpu: Gpu,
    pub peers: Vec<PciAddress>,
}

pub fn address(device: Device) -> Option<PciAddress> {
    device.pci_address().ok()?.parse().ok()
}

pub fn describe_all() -> Result<Vec<CudaGpu>> {
    let devices = Device::all()?;
    let describe = |&device: &Device| {
        let peers = devices.iter().filter(|&&peer| peer != device && device.can_reach(peer) == Ok(true));
        CudaGpu { gpu: describe(device), peers: peers.filter_map(|peer| address(*peer)).collect() }
    };
    Ok(devices.iter().map(describe).collect())
}

fn describe(device: Device) -> Gpu {
    use Attribute::*;
    let get = |attribute| device.attribute(attribute).ok();
    let megahertz = |attribute| get(attribute).filter(|khz| *khz > 0).map(|khz| khz / 1000);
    let version = |attribute| get(attribute)?.try_into().ok();
    let capability = version(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        .zip(version(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR));
    let name = device.name().ok();
    Gpu {
        mig: name.as_ref().is_some_and(|name| name.contains(" MIG ")),
        name,
        uuid: device.uuid().ok().map(|bytes| format!("GPU-{}", uuid::Uuid::from_bytes(bytes))),
        pci: address(device),
        compute_capability: capability.map(|(major, minor)| ComputeCapability { major, minor }),
        sms: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        clock_mhz: megahertz(CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
        memory_clock_mhz: megahertz(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
        memory_bytes: device.memory_bytes().ok().map(Bytes),
        cuda: properties(device).ok(),
        ..Gpu::default()
    }
}

fn properties(device: Device) -> Result<CudaProperties> {
    use Attribute::*;
    let get = |attribute| device.attribute(attribute);
    let bytes = |attribute| get(attribute).map(|count| Bytes(count.into()));
    Ok(CudaProperties {
        l2_cache_bytes: bytes(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
        constant_memory_bytes: bytes(CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY)?,
        shared_memory_per_block_bytes: bytes(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
        shared_memory_per_sm_bytes: bytes(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
        memory_bus_bits: get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?,
        warp_size: get(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
        max_threads_per_block: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        max_threads_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
        max_block: [
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
        ],
        max_grid: [
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
        ],
        copy_engines: get(CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT)?,
        managed_memory: get(CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY)? != 0,
        unified_addressing: get(CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING)? != 0,
        maps_host_memory: get(CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY)? != 0,
    })
}
