//! A kernel's score body: what becomes of each product of a query and a key, inside the kernel.

use eggfuse_ir::{Attrs, Dim, Type};

use super::{Body, Computation, KernelCall};
use crate::nn::Score;
use crate::prim;

impl KernelCall {
    /// The score body, and the loops that it runs over: the batch, the queries and the keys.
    pub fn score_body(&self) -> Option<(&Body, &[Dim])> {
        Some((self.score.as_ref()?, &self.extents[..self.batch().len() + 2]))
    }
}

impl Computation {
    /// For an attention: `q kᵀ`. Times the attribute `scale`, that is the argument of a score body.
    pub fn products(&self) -> Computation {
        let ((view, k), q) = (&self.operands[1], self.operands[0].clone());
        let mut axes: Vec<usize> = (0..k.rank()).collect();
        axes.swap(k.rank() - 2, k.rank() - 1);
        let keys = k.with_shape(axes.iter().map(|&axis| &k.shape()[axis]));
        let ty: Type = q.1.with_dim(k.rank() - 1, &k.shape()[k.rank() - 2]);
        Computation {
            kind: &prim::MATMUL,
            attrs: Attrs::default(),
            operands: vec![q, (view.with_access(view.access.select_axes(&axes)), keys)],
            results: vec![(None, ty)],
        }
    }

    /// For an attention: the attributes with which it takes its finished scores as one more operand, and where.
    pub fn on_scores(&self) -> (Attrs, usize) {
        (self.attrs.clone().with("score", Score::operand(0).to_string().as_str()), 3)
    }
}
