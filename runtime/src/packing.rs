//! Which of a kernel's matrices are packed at load, and into what.

use eggfuse_dialects::loops::{Buffers, KernelCall, Role, Touch, kernels, loop_sizes};
use eggfuse_dialects::quant::{BlockFormat, BlockReader};
use eggfuse_ir::{Bindings, Elem};
use eggfuse_kernels::{BlockShape, PackedBlocks, PackedBytes, PackedMatrix, Precision, STRETCH, Stretch};

/// With fewer rows or columns, rounding floats to 8 bits would save no time.
const LEAST_ROUNDED: [usize; 2] = [32, 16];

#[derive(Clone)]
pub(crate) enum Packed {
    Floats(PackedMatrix),
    Bytes(PackedBytes),
    Blocks(PackedBlocks),
}

impl Packed {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Packed::Floats(matrix) => matrix.bytes(),
            Packed::Bytes(matrix) => matrix.bytes(),
            Packed::Blocks(matrix) => matrix.bytes(),
        }
    }
}

/// A matrix to pack: where it lies within its buffer, in elements.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct MatrixLayout {
    pub elem: Elem,
    pub offset: isize,
    pub strides: [isize; 2],
    pub sizes: [usize; 2],
    /// Whether its floats become 8-bit integers.
    pub is_rounded: bool,
    /// The format of the blocks that its rows hold, each of which is a column of the product.
    pub blocks: Option<&'static str>,
}

impl MatrixLayout {
    /// For each of the call's `touches`, the matrix to pack. All of its sides are rounded, or none.
    pub(crate) fn all(
        call: &KernelCall,
        touches: &[Touch],
        buffers: &Buffers,
        precision: Precision,
    ) -> Vec<Option<MatrixLayout>> {
        let mut layouts = vec![None; touches.len()];
        if !crate::kernels::reads_packed(call) {
            return layouts;
        }
        let mut can_round = precision == Precision::Int8;
        for (index, _) in call.operands().enumerate().filter(|(_, (def, _))| def.role == Role::Packed) {
            layouts[index] = MatrixLayout::of(&touches[index], buffers);
            can_round &= layouts[index].is_some_and(|layout| layout.elem.is_float());
        }
        let is_large =
            |layout: &MatrixLayout| layout.sizes.iter().zip(&LEAST_ROUNDED).all(|(own, least)| own >= least);
        let is_rounded = can_round && layouts.iter().flatten().any(is_large);
        let blocks = call.is(&kernels::BLOCK_MATMUL).then(|| BlockFormat::of(&call.attrs).name);
        let is_dense = |layout: &&MatrixLayout| layout.strides[1] == 1;
        if blocks.is_some() && layouts.iter().flatten().filter(is_dense).count() < call.sides().len() {
            layouts.fill(None);
        }
        layouts
            .iter_mut()
            .flatten()
            .for_each(|layout| *layout = MatrixLayout { is_rounded, blocks, ..*layout });
        layouts
    }

    /// That of a view that is the same matrix for the whole batch and in every call.
    fn of(Touch { buffer, range, .. }: &Touch, buffers: &Buffers) -> Option<MatrixLayout> {
        let (access, extents) = range.as_ref().filter(|_| buffers[*buffer].storage.is_constant())?;
        let (batch_strides, strides) = access.strides.split_last_chunk::<2>()?;
        let unbound = Bindings::default();
        let (offset, strides) = access.with_strides(strides).evaluate(&unbound).ok()?;
        let sizes = loop_sizes(extents.last_chunk::<2>()?, &unbound).ok()?;
        let (strides, sizes) = ([strides[0], strides[1]], [sizes[0], sizes[1]]);
        let layout = MatrixLayout {
            elem: buffers[*buffer].ty.elem(),
            offset,
            strides,
            sizes,
            is_rounded: false,
            blocks: None,
        };
        batch_strides
            .iter()
            .zip(extents)
            .all(|(stride, extent)| *stride == 0 || *extent == 1)
            .then_some(layout)
    }

    /// The least memory that its packed copy takes.
    pub(crate) fn least_bytes(&self) -> usize {
        let bits = if self.is_rounded {
            8
        } else if self.elem.is_float() {
            16
        } else {
            4
        };
        (self.sizes[0] * self.sizes[1]).div_ceil(8) * bits
    }
}

/// What the packer needs in order to read a matrix of blocks within `buffer`: their shape, the sizes that they stand for,
/// and a source of stretches.
pub(crate) fn block_source(
    format: &'static BlockFormat,
    layout: MatrixLayout,
    buffer: &[u8],
) -> (BlockShape, [usize; 2], impl Fn(usize, usize, &mut Stretch) + Sync) {
    let &BlockFormat { size, bytes, group, .. } = format;
    let shape = BlockShape {
        size,
        group,
        bits: format.values.width(),
        bias: format.values.bias,
        multiples: format.scale.multiples.as_ref().map(|field| field.bias),
        has_floor: format.floor.is_some(),
    };
    let ([n, row_bytes], reader) = (layout.sizes, BlockReader::new(format));
    let source = move |col: usize, first: usize, Stretch { values, multiples, steps }: &mut Stretch| {
        let row = &buffer[(layout.offset + col as isize * layout.strides[0]) as usize..][..row_bytes];
        let blocks = row[first / size * bytes..].chunks_exact(bytes).take(STRETCH / size);
        for (index, (block, values)) in blocks.zip(values.chunks_exact_mut(size)).enumerate() {
            steps[index] = reader.read(
                block,
                values,
                multiples.each_mut().map(|all| &mut all[index * (size / group)..]),
            );
        }
    };
    (shape, [row_bytes / bytes * size, n], source)
}
