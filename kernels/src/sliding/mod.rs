//! Windows that slide over images whose channels are adjacent in memory.
//!
//! An image is `[batch.., depth, height, width, channels]`, as [`Matrices`] whose rows run along the width.
//! Padding is never stored. Each tap's position is tested as it is read, so no window can leave the image.

mod channels;
mod patches;
mod planes;

pub use patches::{Patches, Slab};

use crate::Matrices;

/// How windows slide along one axis.
#[derive(Clone, Copy, Debug)]
pub struct Sweep {
    pub length: usize,
    pub windows: usize,
    pub taps: usize,
    pub step: usize,
    pub dilation: usize,
    /// How far before the image the first window starts.
    pub before: isize,
}

impl Sweep {
    /// Where a tap of a window lies. The padding is at `length` and beyond, on both sides.
    #[inline(always)]
    fn position(&self, window: usize, tap: usize) -> usize {
        let padded = window.wrapping_mul(self.step).wrapping_add(tap.wrapping_mul(self.dilation));
        padded.wrapping_sub(self.before.cast_unsigned())
    }
}

/// The sizes of a result of `[batch.., depth, height, width, ..]`. A *line* is its windows along the width.
#[derive(Clone, Copy, Debug)]
pub struct Windows<'a> {
    /// The batch axes, then the windows along the depth and the height: at most [`MAX_BATCH_RANK`](crate::MAX_BATCH_RANK).
    pub lines: &'a [usize],
    pub sweeps: [Sweep; 3],
    pub channels: usize,
}

/// The lines of an image that one line of windows reads.
struct Source {
    /// The offset of its image.
    start: isize,
    /// For the depth and the height.
    windows: [usize; 2],
    strides: [isize; 2],
}

impl Windows<'_> {
    pub fn batch(&self) -> &[usize] {
        &self.lines[..self.lines.len() - 2]
    }

    fn taps(&self) -> usize {
        self.sweeps.iter().fold(1, |taps, sweep| taps.saturating_mul(sweep.taps))
    }

    /// In the whole batch.
    fn count(&self) -> usize {
        self.lines.iter().product::<usize>() * self.sweeps[2].windows
    }

    fn source(&self, image: &Matrices, line: usize) -> Source {
        let ([depth, height, _], batch) = (self.sweeps, self.batch());
        let plane = line / height.windows;
        Source {
            start: image.strides.batch_offset(batch, plane / depth.windows),
            windows: [plane % depth.windows, line % height.windows],
            strides: [0, 1].map(|axis| image.strides.batch[batch.len() + axis]),
        }
    }

    /// The offset of the line that these taps along the depth and the height read; `None` in the padding.
    #[inline(always)]
    fn line(&self, source: &Source, taps: [usize; 2]) -> Option<isize> {
        (0..2).try_fold(source.start, |offset, axis| {
            let position = self.sweeps[axis].position(source.windows[axis], taps[axis]);
            (position < self.sweeps[axis].length).then(|| offset + position as isize * source.strides[axis])
        })
    }
}
