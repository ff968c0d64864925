//! Sets of one node's GPUs, as bits.

use std::ops::{BitAnd, BitOr, Sub};

use crate::{GpuIndex, limits};

const _: () = assert!(limits::GPUS <= u128::BITS as usize);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GpuSet(u128);

impl GpuSet {
    pub fn len(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, gpu: GpuIndex) -> bool {
        self.meets(gpu.into())
    }

    pub fn meets(self, other: Self) -> bool {
        !(self & other).is_empty()
    }

    pub fn is_within(self, other: Self) -> bool {
        (self - other).is_empty()
    }

    /// By rising index.
    pub fn iter(self) -> impl Iterator<Item = GpuIndex> {
        let without_lowest = |bits: &u128| Some(bits & bits.wrapping_sub(1));
        let shrinking = std::iter::successors(Some(self.0), without_lowest).take_while(|bits| *bits != 0);
        shrinking.map(|bits| GpuIndex(bits.trailing_zeros() as u16))
    }
}

impl From<GpuIndex> for GpuSet {
    fn from(gpu: GpuIndex) -> Self {
        Self(1_u128.checked_shl(gpu.0.into()).unwrap_or(0))
    }
}

/// The union of GPUs, or of sets.
impl<T: Into<Self>> FromIterator<T> for GpuSet {
    fn from_iter<I: IntoIterator<Item = T>>(members: I) -> Self {
        members.into_iter().fold(Self(0), |all, member| all | member.into())
    }
}

impl BitOr for GpuSet {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitAnd for GpuSet {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for GpuSet {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
