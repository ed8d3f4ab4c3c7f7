//! A call whose sides differ in width, such as Q, K and V under grouped heads.
//!
//! It means one ordinary call for each width. They share their other views, and run as one parallel region.

use std::borrow::Cow;

use cranelift_entity::EntityRef;
use eggfuse_ir::{Attr, Dim, Shape};

use super::{Body, Inst, KernelCall};

impl KernelCall {
    /// The last extent, for each side.
    pub fn widths(&self) -> Shape {
        let declared = self.attrs.get("widths").and_then(Attr::as_dims);
        declared.unwrap_or_else(|| self.sides().flat_map(|_| self.extents.last().cloned()).collect())
    }

    pub fn has_several_widths(&self) -> bool {
        self.attrs.get("widths").is_some()
    }

    /// The ordinary calls that a verified call stands for, with the sides in their order.
    pub fn parts(&self) -> Vec<Cow<'_, KernelCall>> {
        self.checked_parts().expect("the verifier has taken it apart")
    }

    /// The same, or why the call does not come apart. Its epilogue must be a valid body.
    pub fn checked_parts(&self) -> Result<Vec<Cow<'_, KernelCall>>, String> {
        let Some(epilogue) = self.epilogue.as_ref().filter(|_| self.has_several_widths()) else {
            return Ok(vec![Cow::Borrowed(self)]);
        };
        let widths = self.widths();
        if widths.len() != self.sides().len() || widths.first() != self.extents.last() {
            return Err(
                "expected `widths` to have one for each side, and to start with the last extent".into()
            );
        }
        let mut parts: Vec<Cow<'_, KernelCall>> = Vec::new();
        let (sources, mut first) = (source_sides(epilogue), 0);
        for run in widths.chunk_by(Dim::eq) {
            if widths[..first].contains(&run[0]) {
                return Err("expected the sides of one width to be neighbours".into());
            }
            let mask: u32 = (first..first + run.len()).map(|side| 1 << side).sum();
            let mut own = epilogue.clone();
            own.stores.retain(|store| {
                sources[store.value.index()] != 0 && sources[store.value.index()] & !mask == 0
            });
            let own = own.rebuild(|body, mut node| {
                if let Inst::Accumulator(side) = &mut node.inst {
                    *side -= first;
                }
                Some(body.add(node))
            });
            let shared = &self.views[..self.def.views.len()];
            parts.push(Cow::Owned(KernelCall {
                def: self.def,
                extents: self.extents[..self.extents.len() - 1].iter().chain(&run[..1]).cloned().collect(),
                attrs: self.attrs.filtered(|name, _| name != "widths"),
                views: shared
                    .iter()
                    .chain(self.sides().skip(first).take(run.len()).flatten())
                    .cloned()
                    .collect(),
                epilogue: own,
                score: None,
                scratch: self.scratch,
            }));
            first += run.len();
        }
        let bodies = || parts.iter().flat_map(|part| &part.epilogue);
        let is_used = |load| bodies().flat_map(Body::loads).any(|own| own == load);
        if bodies().map(|body| body.stores.len()).sum::<usize>() != epilogue.stores.len() {
            return Err("expected each store to depend on the products of exactly one width".into());
        }
        if !epilogue.loads().all(is_used) {
            return Err("expected each load to lead to a store, which gives it its width".into());
        }
        Ok(parts)
    }
}

/// For each node, one bit for each side whose accumulator it depends on.
fn source_sides(body: &Body) -> Vec<u32> {
    let mut sources: Vec<u32> = Vec::with_capacity(body.len());
    for (_, node) in body.nodes() {
        let own = if let Inst::Accumulator(side) = node.inst { 1 << side } else { 0 };
        sources.push(node.operands().iter().fold(own, |all, operand| all | sources[operand.index()]));
    }
    sources
}
