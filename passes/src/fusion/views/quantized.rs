//! A class as `(values - zero) scale` for 8-bit `values`, whatever layouts and casts lie between those steps.

use egg::Id;
use eggfuse_dialects::prim::{self, Binary, PERM};
use eggfuse_dialects::quant;
use eggfuse_ir::{Dim, Elem, Shape, Sizes};

use crate::fusion::budgets::{Fuel, VISITS};
use crate::fusion::graph::{Graph, Node};

/// `values` has the shape of the class. Along an axis on which `scale` or `zero` is shorter, each of their elements
/// serves one block of neighbours. If they have fewer axes, those are the last.
#[derive(Clone, Copy)]
pub(in crate::fusion) struct Quantized {
    pub values: Id,
    pub scale: Option<Id>,
    pub zero: Option<Id>,
}

impl Quantized {
    pub(in crate::fusion) fn of(g: &mut Graph, class: Id) -> Option<Quantized> {
        Quantized::search(g, class, &mut VISITS.fuel())
    }

    fn search(g: &mut Graph, class: Id, fuel: &mut Fuel) -> Option<Quantized> {
        fuel.spend(g)?;
        if matches!(g.elem(class), Elem::I8 | Elem::U8) {
            return Some(Quantized { values: class, scale: None, zero: None });
        }
        g.nodes(class).to_vec().iter().find_map(|node| Quantized::of_node(g, node, fuel))
    }

    fn of_node(g: &mut Graph, node: &Node, fuel: &mut Fuel) -> Option<Quantized> {
        let (&x, elem) = (node.operands.first()?, node.ty.elem());
        // The operand that is as large as the result, read so, and the other.
        let mut operand = |g: &mut Graph, at: usize| {
            let (x, other) = (node.operands[at], node.operands[1 - at]);
            let is_whole =
                g.shape(x) == node.ty.shape() && g.ty(other).element_count() != node.ty.element_count();
            Some((is_whole.then(|| Quantized::search(g, x, fuel))??, other))
        };
        match node.binary() {
            Some(Binary::Sub) => {
                let (inner, zero) =
                    operand(g, 0).filter(|(inner, _)| inner.scale.or(inner.zero).is_none())?;
                // A difference of two bytes cannot wrap in any wider signed type.
                let is_exact = elem.is_float()
                    || (holds_any_byte(elem) && integer_zero(g, zero, inner.values).is_some());
                is_exact.then_some(Quantized { zero: Some(zero), ..inner })
            }
            Some(Binary::Mul) if elem.is_float() => {
                let (inner, factor) = operand(g, 0).or_else(|| operand(g, 1))?;
                let scale = inner.scale.map_or(Some(factor), |scale| g.binary(Binary::Mul, scale, factor))?;
                Some(Quantized { scale: Some(scale), ..inner })
            }
            Some(Binary::Div) if elem.is_float() => {
                let (inner, divisor) = operand(g, 0)?;
                let (scale, divisor) =
                    (inner.scale.or_else(|| g.scalar(elem, 1.0))?, g.cast(divisor, elem.widened())?);
                Some(Quantized { scale: Some(g.binary(Binary::Div, scale, divisor)?), ..inner })
            }
            _ if node.is(&quant::DEQUANTIZE) => {
                let quant::Quantized { x, scale, zero } = quant::Quantized::of(&node.operands);
                matches!(g.elem(x), Elem::I8 | Elem::U8).then_some(Quantized {
                    values: x,
                    scale: Some(scale),
                    zero,
                })
            }
            _ if node.is(&prim::CAST) && loses_nothing(g.elem(x), elem) => Quantized::search(g, x, fuel),
            _ if node.is(&prim::TRANSPOSE) => {
                let perm = PERM.of(&node.attrs);
                Quantized::search(g, x, fuel)?.relaid(g, node, |g, own| g.transpose(own, &perm))
            }
            _ if node.is(&prim::RESHAPE) && g.ty(x).element_count() == node.ty.element_count() => {
                let (from, to) = (g.ty(x).static_sizes(), node.ty.static_sizes());
                Quantized::search(g, x, fuel)?.relaid(g, node, |g, own| {
                    let sizes = regrouped(&g.ty(own).static_sizes()?, from.as_ref()?, to.as_ref()?)?;
                    g.reshape(own, &sizes.into_iter().map(Dim::from).collect::<Shape>())
                })
            }
            _ => None,
        }
    }

    /// With the layout op `node` applied to the values, and `relay` to each parameter that is not one number.
    fn relaid(
        self,
        g: &mut Graph,
        node: &Node,
        relay: impl Fn(&mut Graph, Id) -> Option<Id>,
    ) -> Option<Quantized> {
        let rank = g.rank(self.values);
        let mut parameter = |own: Option<Id>| match own {
            Some(own) if g.ty(own).element_count() == 1 => g.reshape(own, &[]).map(Some),
            Some(own) => g.with_rank(own, rank).and_then(|own| relay(g, own)).map(Some),
            None => Some(None),
        };
        let (scale, zero) = (parameter(self.scale)?, parameter(self.zero)?);
        Some(Quantized { values: g.reapply(node, self.values)?, scale, zero })
    }

    /// The zero point in the type of the values, if it is known to be such a number.
    pub(in crate::fusion) fn integer_zero(&self, g: &mut Graph) -> Option<Id> {
        match self.zero {
            Some(zero) => integer_zero(g, zero, self.values),
            None => g.scalar(g.elem(self.values), 0.0),
        }
    }
}

fn integer_zero(g: &mut Graph, zero: Id, values: Id) -> Option<Id> {
    let elem = g.elem(values);
    if g.elem(zero) == elem {
        return Some(zero);
    }
    if let Some(number) = g.number(zero) {
        let (low, high) = elem.extremes();
        return (number.fract() == 0.0 && (low.to_f64()..=high.to_f64()).contains(&number))
            .then(|| g.scalar(elem, number))?;
    }
    // A layout may have been applied after the cast.
    let mut class = zero;
    let mut fuel = VISITS.fuel();
    while g.elem(class) != elem {
        fuel.spend(g)?;
        let is_passable = |node: &&Node| {
            [&prim::RESHAPE, &prim::TRANSPOSE].contains(&node.kind)
                || (node.is(&prim::CAST) && loses_nothing(g.elem(node.operands[0]), node.ty.elem()))
        };
        class = g.nodes(class).iter().find(is_passable)?.operands[0];
    }
    g.cast(zero, elem)
}

fn holds_any_byte(elem: Elem) -> bool {
    matches!(elem, Elem::I16 | Elem::I32 | Elem::I64)
}

/// Whether a cast changes a difference of two bytes, or a multiple of one, by rounding at most.
fn loses_nothing(from: Elem, to: Elem) -> bool {
    from != Elem::Bool && (to.is_float() || (holds_any_byte(to) && !from.is_float()))
}

/// The sizes that a parameter of sizes `own` has once its values go from the sizes `from` to `to`. `None` if its
/// blocks are then no longer runs of neighbours.
fn regrouped(own: &[usize], from: &[usize], to: &[usize]) -> Option<Sizes> {
    let count = from.iter().product::<usize>();
    // How many elements of the parameter the multiples of `stride` reach, as flat indices into the values.
    let reached = |stride: usize| {
        let mut top = count;
        own.iter().zip(from).try_fold(1, |reached, (&own, &size)| {
            let (end, step) = (top, stride.clamp(top / own, top));
            top /= size;
            (end.is_multiple_of(step) && step.is_multiple_of(end / own)).then(|| reached * (end / step))
        })
    };
    let mut top = Some(count).filter(|&count| count > 0)?;
    let size = |&size: &usize| {
        let (end, inner) = (top, top / size);
        top = inner;
        let own = reached(inner)? / reached(end)?;
        (size.is_multiple_of(own) && reached(end / own)? == reached(inner)?).then_some(own)
    };
    to.iter().map(size).collect()
}

#[cfg(test)]
mod tests {
    use super::regrouped;

    #[test]
    fn blocks_follow_a_reshape_if_they_stay_runs_of_neighbours() {
        assert_eq!(regrouped(&[6, 4, 1], &[6, 4, 32], &[6, 128]).unwrap()[..], [6, 4]);
        assert_eq!(regrouped(&[4, 1, 6], &[4, 32, 6], &[128, 6]).unwrap()[..], [4, 6]);
        assert_eq!(regrouped(&[24, 1], &[24, 32], &[6, 128]).unwrap()[..], [6, 4]);
        assert_eq!(regrouped(&[1, 6], &[8, 6], &[2, 4, 2, 3]).unwrap()[..], [1, 1, 2, 3]);
        assert_eq!(regrouped(&[1, 32], &[4, 32], &[128]), None);
        assert_eq!(regrouped(&[4, 1], &[4, 6], &[6, 4]), None);
    }
}
