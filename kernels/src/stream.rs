//! Queues of work on one GPU, copies by its copy engines, and the events that time them.

use std::ptr::null_mut;
use std::time::Duration;

use cudarc::driver::sys::{CUevent, CUstream, CUstream_flags, CUstreamWaitValue_flags};

use crate::driver::call;
use crate::{Buffer, Context, ErrorKind, Mailbox, Result};

/// Like its context, it lasts until the process ends, so keep it and use it again.
#[derive(Debug, Clone, Copy)]
pub struct Stream {
    pub(crate) raw: CUstream,
    pub(crate) context: Context,
}

/// Like its context, it lasts until the process ends, so keep it and use it again.
#[derive(Debug, Clone, Copy)]
pub struct Event(CUevent);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}
// SAFETY: as above.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Stream {
    pub fn new(context: Context) -> Result<Self> {
        let mut raw = null_mut();
        context.enter()?;
        // SAFETY: `raw` outlives the call.
        unsafe { call!(cuStreamCreate(&mut raw, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Self { raw, context })
    }

    pub fn copy(&self, to: &Buffer, from: &Buffer, length: usize) -> Result {
        let (target, source) = (to.first(length), from.first(length));
        let between_gpus = to.host_address().or(from.host_address()).is_none() && to.context.raw != from.context.raw;
        self.context.enter()?;
        // SAFETY: both buffers hold `length` bytes, and releasing one waits for queued work.
        unsafe {
            if between_gpus {
                call!(cuMemcpyPeerAsync(target, to.context.raw, source, from.context.raw, length, self.raw))
            } else {
                call!(cuMemcpyAsync(target, source, length, self.raw))
            }
        }
    }

    /// Copies from ordinary memory, records `done`, and waits for it.
    pub fn upload(&self, to: &Buffer, from: &[u8], done: Event) -> Result {
        self.context.enter()?;
        // SAFETY: the buffer holds that many bytes, and the copy ends before the borrow does.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to.first(from.len()), from.as_ptr().cast(), from.len(), self.raw)) }?;
        self.record(done).and(self.finish())
    }

    /// Copies to ordinary memory, records `done`, and waits for it.
    pub fn download(&self, to: &mut [u8], from: &Buffer, done: Event) -> Result {
        self.context.enter()?;
        // SAFETY: the buffer holds that many bytes, and the copy ends before the borrow does.
        unsafe { call!(cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), from.first(to.len()), to.len(), self.raw)) }?;
        self.record(done).and(self.finish())
    }

    /// Holds later work until the slot counts up to `value`.
    pub fn hold(&self, mailbox: &Mailbox, slot: usize, value: u32) -> Result {
        let at_least = CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ as u32;
        self.context.enter()?;
        // SAFETY: the address lies in mapped memory, and is only read.
        unsafe { call!(cuStreamWaitValue32_v2(self.raw, mailbox.address(slot, 1), value, at_least)) }
    }

    /// Holds later work until an event, of any GPU, has passed.
    pub fn follow(&self, event: Event) -> Result {
        self.context.enter()?;
        // SAFETY: neither handle is ever released.
        unsafe { call!(cuStreamWaitEvent(self.raw, event.0, 0)) }
    }

    pub fn record(&self, event: Event) -> Result {
        self.context.enter()?;
        // SAFETY: neither handle is ever released.
        unsafe { call!(cuEventRecord(event.0, self.raw)) }
    }

    pub fn finish(&self) -> Result {
        self.context.enter()?;
        // SAFETY: the handle is never released.
        unsafe { call!(cuStreamSynchronize(self.raw)) }
    }
}

impl Event {
    pub fn new(context: Context) -> Result<Self> {
        let mut raw = null_mut();
        context.enter()?;
        // SAFETY: `raw` outlives the call.
        unsafe { call!(cuEventCreate(&mut raw, 0)) }.map(|()| Self(raw))
    }

    pub fn has_passed(self) -> Result<bool> {
        // SAFETY: the handle is never released.
        match unsafe { call!(cuEventQuery(self.0)) } {
            Err(error) if error.kind() == ErrorKind::NotReady => Ok(false),
            result => result.map(|()| true),
        }
    }

    /// The time from `earlier` to this event, or `None` if it was not earlier. Both must be of one context.
    pub fn since(self, earlier: Self) -> Result<Option<Duration>> {
        let mut milliseconds = 0.0;
        // SAFETY: neither handle is ever released, and `milliseconds` outlives the call.
        unsafe { call!(cuEventElapsedTime(&mut milliseconds, earlier.0, self.0)) }?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).ok())
    }
}
