//! The GPUs that the driver shows, and what it says of them without a context.

use std::ffi::CStr;

use cudarc::driver::sys::{CUdevice, CUuuid};

use crate::driver::call;
use crate::{Attribute, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Device(pub(crate) CUdevice);

impl Device {
    /// Starts the driver. The order is CUDA's own, after `CUDA_VISIBLE_DEVICES`.
    pub fn all() -> Result<Vec<Self>> {
        let mut count = 0;
        // SAFETY: `count` outlives the call.
        unsafe { call!(cuInit(0)).and_then(|()| call!(cuDeviceGetCount(&mut count))) }?;
        let get = |ordinal| {
            let mut device = 0;
            // SAFETY: `device` outlives the call.
            unsafe { call!(cuDeviceGet(&mut device, ordinal)) }.map(|()| Self(device))
        };
        (0..count).map(get).collect()
    }

    pub fn name(self) -> Result<String> {
        // SAFETY: the driver writes at most `length` bytes.
        read_text(|text, length| unsafe { call!(cuDeviceGetName(text, length, self.0)) })
    }

    pub fn pci_address(self) -> Result<String> {
        // SAFETY: the driver writes at most `length` bytes.
        read_text(|text, length| unsafe { call!(cuDeviceGetPCIBusId(text, length, self.0)) })
    }

    /// The whole GPU's, also when the device is a MIG instance.
    pub fn uuid(self) -> Result<[u8; 16]> {
        let mut uuid = CUuuid { bytes: [0; 16] };
        // SAFETY: `uuid` outlives the call.
        unsafe { call!(cuDeviceGetUuid(&mut uuid, self.0)) }?;
        Ok(uuid.bytes.map(|byte| byte.to_ne_bytes()[0]))
    }

    pub fn memory_bytes(self) -> Result<u64> {
        let mut bytes = 0;
        // SAFETY: `bytes` outlives the call.
        unsafe { call!(cuDeviceTotalMem_v2(&mut bytes, self.0)) }.map(|()| bytes as u64)
    }

    pub fn attribute(self, attribute: Attribute) -> Result<u32> {
        let mut value = 0;
        // SAFETY: `value` outlives the call.
        unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, self.0)) }.map(|()| value.max(0).unsigned_abs())
    }

    pub fn can_reach(self, peer: Self) -> Result<bool> {
        let mut can = 0;
        // SAFETY: `can` outlives the call.
        unsafe { call!(cuDeviceCanAccessPeer(&mut can, self.0, peer.0)) }.map(|()| can != 0)
    }
}

fn read_text(write: impl FnOnce(*mut std::ffi::c_char, i32) -> Result) -> Result<String> {
    let mut text = [0_u8; 256];
    write(text.as_mut_ptr().cast(), 255)?;
    Ok(CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().into_owned())
}
