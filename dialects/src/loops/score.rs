//! A kernel's score body: what becomes of each product of a query and a key, inside the kernel.

use eggfuse_ir::{Attrs, Builder, Dim, Function, Result, Type, Values};

use super::{Body, Computation, KernelCall};
use crate::nn::{self, Score, packed};
use crate::prim::Prim;

impl KernelCall {
    /// The score body, and the loops that it runs over: all but the depths of the keys and of the values.
    pub fn score_body(&self) -> Option<(&Body, &[Dim])> {
        Some((self.score.as_ref()?, &self.extents[..self.extents.len() - 2]))
    }
}

impl Computation {
    /// For an attention: `q kᵀ`, from operands of these types. Times the attribute `scale`, that is the argument of a
    /// score body.
    pub fn products(&self, operands: impl Iterator<Item = Type>) -> Result<Function> {
        let mut function = Function::new("products");
        let params: Values =
            operands.enumerate().map(|(at, ty)| function.add_param(at.to_string(), ty)).collect();
        let (b, mut q, mut k) = (&mut Builder::new(&mut function), params[0], params[1]);
        if self.kind == &nn::PACKED_ATTENTION {
            let present = &params[packed::PRESENCE];
            (q, k) = (packed::unpacked(b, q, present[0])?, packed::unpacked(b, k, present[1])?);
        }
        let products = b.move_axis(k, b.rank(k) - 1, b.rank(k) - 2).and_then(|keys| b.matmul(q, keys))?;
        function.add_output("", products);
        Ok(function)
    }

    /// For an attention: the attributes with which it takes its finished scores as one more operand, and where.
    pub fn on_scores(&self) -> (Attrs, usize) {
        let attrs = self.attrs.clone().with("score", Score::operand(0).to_string().as_str());
        (attrs, self.kind.operands.len() - 1)
    }
}
