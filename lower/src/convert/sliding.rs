//! Convolutions and pools as kernel calls.

use eggfuse_dialects::loops::kernels::IMAGE;
use eggfuse_dialects::loops::{KernelDef, MAX_BATCH_RANK, Role, UNIT_AXIS, ViewDef};
use eggfuse_dialects::nn::{DEPTHWISE, Sliding};
use eggfuse_dialects::shapes::inverse_permutation;
use eggfuse_ir::{Dim, Elem, Function, Operation, Type};

use super::Converter;
use super::kernels::{kernel_call, kernel_call_over};
use super::operand::Operand;
use crate::access;

/// The kernels have this many spatial axes.
const SPATIAL: usize = IMAGE.len() - 1;

pub(super) fn slides(def: &KernelDef) -> bool {
    def.views.iter().any(|view| view.axes == IMAGE)
}

/// The kernel for a convolution or a pool, if there is one that takes it.
pub(super) fn kernel(function: &Function, op: &Operation) -> Option<&'static KernelDef> {
    let def = KernelDef::computing(op.kind).filter(|def| slides(def))?;
    let (ty, spatial) = (function.ty(op.result()), Sliding::of(&op.attrs).taps.len());
    // The outer spatial axes count as batch axes too.
    let fits = spatial <= SPATIAL && ty.rank() - spatial + SPATIAL <= MAX_BATCH_RANK + 2;
    (fits && ty.elem().widened() == def.accumulator).then_some(def)
}

/// Whether each channel of `x` lies by itself, in lines that are worth a vector and short of the kernel's limits. Moving
/// the channels together would then cost more than the windows do.
fn lies_in_planes(x: &Operand, sliding: &Sliding, ty: &Type) -> bool {
    const LEAST_WINDOWS: usize = 12;
    let [.., windows, channels] = ty.shape() else { return false };
    let spans = sliding.taps.iter().zip(&sliding.dilations).map(|(taps, dilation)| taps * dilation);
    let is_small = match spans.collect::<Vec<_>>()[..] {
        [width] => width <= 1024,
        [height, width] => height <= 7 && width <= 16,
        _ => false,
    };
    let has_room = *channels != 1 && ty.rank() - sliding.taps.len() + SPATIAL <= MAX_BATCH_RANK + 1;
    let has_lines = x.inner_axis() == Some(x.ty.rank() - 2) && !windows.is_below(&LEAST_WINDOWS.into());
    is_small && has_room && has_lines && sliding.steps.last() <= Some(&2) && ty.elem() == Elem::F32
}

impl Converter<'_> {
    /// With the channels as a last batch axis, and one channel in each image.
    fn slide_over_planes(
        &mut self,
        def: &'static KernelDef,
        op: &Operation,
        inputs: &[Operand],
        ty: &Type,
    ) -> Operand {
        let spatial = Sliding::of(&op.attrs).taps.len();
        // The axes of a tensor that has `own` between its batch axes and its channels, with the channels before those.
        let order = |rank: usize, own: usize| -> Vec<usize> {
            (0..rank - 1 - own).chain([rank - 1]).chain(rank - 1 - own..rank - 1).collect()
        };
        let apart = |(x, own): (&Operand, usize)| {
            let moved = x.transpose(&order(x.ty.rank(), own));
            moved.place(0, &[moved.shape(), &[Dim::ONE]].concat())
        };
        let inputs: Vec<Operand> = inputs.iter().zip([spatial, 1]).map(apart).collect();
        let order = order(ty.rank(), spatial);
        let planes = ty.with_shape(access::select(ty.shape(), &order).into_iter().chain([Dim::ONE]));
        self.slide(def, op, &inputs, &planes).transpose(&inverse_permutation(&order))
    }

    pub(super) fn slide(
        &mut self,
        def: &'static KernelDef,
        op: &Operation,
        inputs: &[Operand],
        ty: &Type,
    ) -> Operand {
        let (sliding, is_depthwise) = (Sliding::of(&op.attrs), DEPTHWISE.of(&op.attrs));
        if (is_depthwise || !def.has_epilogue()) && lies_in_planes(&inputs[0], &sliding, ty) {
            return self.slide_over_planes(def, op, inputs, ty);
        }
        let own = sliding.taps.len() + 1;
        let (batch, filters) = (&ty.shape()[..ty.rank() - own], &ty.shape()[ty.rank() - 1]);
        let as_image = |x: &Operand| {
            let (shape, units) = (&x.shape()[x.ty.rank() - own..], vec![Dim::ONE; IMAGE.len() - own]);
            let whole = x.broadcast(&[batch, shape].concat());
            whole.reshape(&[batch, &units, shape].concat()).expect("axes of size 1 take no copy")
        };
        let as_view = |(view, x): (&ViewDef, &Operand)| match view.axes {
            [UNIT_AXIS] => self.in_memory(x).broadcast(&[Dim::ONE]),
            [UNIT_AXIS, _] => self.in_memory(x).broadcast(&[batch, &[Dim::ONE, filters.clone()]].concat()),
            [_, _] if is_depthwise => self.dense_rows(x).broadcast_batch(batch),
            [_, _] => self.in_memory(x).broadcast_batch(batch),
            _ => as_image(&self.dense_rows(x)),
        };
        let read = def.view_defs(&op.attrs).filter(|view| view.role != Role::Written);
        let mut views: Vec<Operand> = read.zip(inputs).map(as_view).collect();
        let widest = (own..IMAGE.len()).fold(sliding, |sliding, _| sliding.under(1));
        let attrs = widest.attrs().with_flag("depthwise", is_depthwise);
        if def.has_epilogue() {
            let result = self.temporary(ty);
            let target = as_image(&result);
            self.push_storing(kernel_call_over(def, attrs, &views, target.shape()), &target);
            return result;
        }
        // A maximum of 16-bit floats is one of them, so it may stay wide.
        let result = self.temporary(&ty.with_elem(def.accumulator));
        views.insert(0, as_image(&result));
        self.push_kernel(kernel_call(def, attrs, &views));
        self.narrowed(result, ty)
    }
}
