//! Strided views of memory that the caller owns.

/// The most batch dimensions that a kernel takes.
pub const MAX_BATCH_RANK: usize = 8;

/// How a float is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FloatType {
    F32,
    F16,
    Bf16,
}

impl FloatType {
    pub const fn bytes(self) -> usize {
        match self {
            FloatType::F32 => 4,
            FloatType::F16 | FloatType::Bf16 => 2,
        }
    }
}

/// The strides of a `[batch.., rows, cols]` tensor, in elements. Any may be negative, or 0 to broadcast.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Strides {
    /// One per batch dimension, outermost first; the rest are ignored.
    pub batch: [isize; MAX_BATCH_RANK],
    pub row: isize,
    pub col: isize,
}

impl Strides {
    /// # Panics
    /// If there are more than [`MAX_BATCH_RANK`] batch strides.
    pub fn new(batch: &[isize], row: isize, col: isize) -> Strides {
        let mut strides = Strides { row, col, ..Strides::default() };
        strides.batch[..batch.len()].copy_from_slice(batch);
        strides
    }

    /// The offset of the matrix whose row-major index among the `batch` dimensions is `index`.
    #[inline]
    pub fn batch_offset(&self, batch: &[usize], mut index: usize) -> isize {
        let mut offset = 0;
        for (&size, &stride) in batch.iter().zip(&self.batch).rev() {
            if index == 0 {
                break;
            }
            offset += (index % size) as isize * stride;
            index /= size;
        }
        offset
    }

    #[inline]
    pub(crate) fn offset(&self, row: usize, col: usize) -> isize {
        row as isize * self.row + col as isize * self.col
    }
}

/// A `[batch.., rows, cols]` tensor of floats to read.
#[derive(Clone, Copy, Debug)]
pub struct View {
    /// The element whose indices are all 0. It needs no alignment.
    pub data: *const u8,
    pub element: FloatType,
    pub strides: Strides,
}

impl View {
    /// The view that starts `elements` further on.
    #[inline]
    pub(crate) fn advanced(&self, elements: isize) -> View {
        View { data: self.data.wrapping_offset(elements * self.element.bytes() as isize), ..*self }
    }

    /// Whether rows can be loaded as they are.
    pub(crate) fn has_f32_rows(&self) -> bool {
        self.element == FloatType::F32 && self.strides.col == 1
    }
}

/// A `[batch.., rows, cols]` tensor of 8-bit integers to read.
#[derive(Clone, Copy, Debug)]
pub struct ByteView {
    /// The element whose indices are all 0.
    pub data: *const u8,
    pub is_signed: bool,
    pub strides: Strides,
}

impl ByteView {
    /// The view that starts `elements` further on.
    #[inline]
    pub(crate) fn advanced(&self, elements: isize) -> ByteView {
        ByteView { data: self.data.wrapping_offset(elements), ..*self }
    }

    /// # Safety
    /// The element at `offset` is readable.
    #[inline]
    pub(crate) unsafe fn get(&self, offset: isize) -> i32 {
        // SAFETY: the caller's promise.
        let byte = unsafe { *self.data.wrapping_offset(offset) };
        if self.is_signed { byte.cast_signed().into() } else { byte.into() }
    }
}

/// A `[batch.., rows, cols]` tensor, whose type and use a kernel knows.
#[derive(Clone, Copy, Debug)]
pub struct Matrices {
    /// The element whose indices are all 0. It needs no alignment.
    pub data: *mut u8,
    pub strides: Strides,
}

impl Matrices {
    /// The start of the matrix whose row-major index among the `batch` dimensions is `index`.
    #[inline]
    pub(crate) fn matrix<T>(&self, batch: &[usize], index: usize) -> *mut T {
        self.data.cast::<T>().wrapping_offset(self.strides.batch_offset(batch, index))
    }
}

/// Lets the tasks of one region share a description that holds raw pointers.
pub(crate) struct AssertSync<T>(T);

// SAFETY: `new` asks for it.
unsafe impl<T> Sync for AssertSync<T> {}

impl<T> AssertSync<T> {
    /// # Safety
    /// Threads use `value` only in ways that do not race.
    pub(crate) unsafe fn new(value: T) -> Self {
        AssertSync(value)
    }

    pub(crate) fn get(&self) -> &T {
        &self.0
    }
}
