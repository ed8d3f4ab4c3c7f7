//! `loop.call`: a primitive's own `eval`, on whole buffers.

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::{BufferId, KernelCall, Role, kernels};
use eggfuse_ir::{Attrs, Elem, Eval, OpKind, Semantics, Sizes, TensorMut, TensorRef};
use smallvec::SmallVec;

use super::{Fitted, Loading, Prepared, Site};
use crate::memory::Frame;

#[derive(Clone)]
struct Callee {
    kind: OpKind,
    attrs: Attrs,
}

struct FittedCall {
    callee: Callee,
    buffers: Vec<(Role, BufferId, Elem, Sizes)>,
}

pub(super) fn prepare(call: &KernelCall, _: &Loading<'_>) -> Box<dyn Prepared> {
    let (kind, attrs) = kernels::callee(&call.attrs).expect("the verifier has found it");
    Box::new(Callee { kind, attrs })
}

impl Prepared for Callee {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        let mut buffers = Vec::new();
        for (def, view) in site.call.operands() {
            let ty = &site.buffers[view.buffer].ty;
            buffers.push((def.role, view.buffer, ty.elem(), ty.sizes(site.bindings)?));
        }
        Ok(Box::new(FittedCall { callee: self.clone(), buffers }))
    }
}

impl Fitted for FittedCall {
    unsafe fn run(&self, frame: &Frame<'_>, _: &mut [MaybeUninit<u8>]) -> eggfuse_ir::Result<()> {
        let Callee { kind, attrs } = &self.callee;
        let Semantics::Eval(eval) = kind.semantics else { unreachable!("only primitives are called") };
        let (mut operands, mut results) = (SmallVec::<[_; 4]>::new(), SmallVec::<[_; 2]>::new());
        for &(role, id, elem, ref sizes) in &self.buffers {
            // SAFETY: the caller's promise; a step uses a buffer that it writes in no other way.
            unsafe {
                match role {
                    Role::Written => {
                        results.push(TensorMut { elem, sizes, data: frame.memory.bytes_mut(id) })
                    }
                    _ => operands.push(TensorRef { elem, sizes, data: frame.memory.bytes(id) }),
                }
            }
        }
        eval(&Eval { operands: &operands, attrs, bindings: frame.bindings }, &mut results)
            .map_err(|error| error.within(kind.name))
    }
}
