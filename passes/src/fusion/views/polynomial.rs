//! A class as a polynomial of low degree in another.

use egg::Id;
use eggfuse_dialects::prim::{Binary, Unary};

use crate::fusion::budgets::{Fuel, VARIABLES, VISITS};
use crate::fusion::graph::{Graph, Node};

/// The coefficients, lowest degree first.
#[derive(Clone, Copy)]
pub(in crate::fusion) struct Cubic(pub [f64; 4]);

impl Cubic {
    /// Each `x` that `class` is a cubic in, outermost first.
    pub(in crate::fusion) fn readings(g: &Graph, class: Id) -> Vec<(Id, Cubic)> {
        let mut variables = vec![g.find(class)];
        let mut next = 0;
        while let Some(&variable) = variables.get(next)
            && g.allows(&VARIABLES, variables.len())
        {
            let nodes = g.nodes(variable).iter().filter(|node| is_arithmetic(g, node));
            for operand in nodes.flat_map(|node| &node.operands).map(|&operand| g.find(operand)) {
                if g.number(operand).is_none() && !variables.contains(&operand) {
                    variables.push(operand);
                }
            }
            next += 1;
        }
        variables.into_iter().filter_map(|x| Some((x, Cubic::of(g, class, x, &mut VISITS.fuel())?))).collect()
    }

    fn of(g: &Graph, class: Id, x: Id, fuel: &mut Fuel) -> Option<Cubic> {
        if g.same(class, x) {
            return Some(Cubic([0.0, 1.0, 0.0, 0.0]));
        }
        if let Some(number) = g.number(class) {
            return Some(Cubic([number, 0.0, 0.0, 0.0]));
        }
        fuel.spend(g)?;
        g.nodes(class).iter().filter(|node| is_arithmetic(g, node)).find_map(|node| {
            let a = Cubic::of(g, node.operands[0], x, fuel)?;
            let Some(op) = node.binary() else {
                return Some(if node.unary().is_some() { a.scaled(-1.0) } else { a });
            };
            let b = node.operands[1];
            match op {
                Binary::Add => Some(a.plus(Cubic::of(g, b, x, fuel)?)),
                Binary::Sub => Some(a.plus(Cubic::of(g, b, x, fuel)?.scaled(-1.0))),
                Binary::Mul => a.times(Cubic::of(g, b, x, fuel)?),
                Binary::Div => Some(a.scaled(g.number(b)?.recip())),
                _ if g.number(b)? == 2.0 => a.times(a),
                _ if g.number(b)? == 3.0 => a.times(a)?.times(a),
                _ => None,
            }
        })
    }

    pub(in crate::fusion) fn scaled(self, factor: f64) -> Cubic {
        Cubic(self.0.map(|coefficient| coefficient * factor))
    }

    fn plus(self, other: Cubic) -> Cubic {
        Cubic(std::array::from_fn(|degree| self.0[degree] + other.0[degree]))
    }

    fn times(self, other: Cubic) -> Option<Cubic> {
        let mut product = [0.0; 7];
        for (i, a) in self.0.iter().enumerate() {
            other.0.iter().enumerate().for_each(|(j, b)| product[i + j] += a * b);
        }
        let (low, high) = product.split_first_chunk()?;
        high.iter().all(|&coefficient| coefficient == 0.0).then_some(Cubic(*low))
    }
}

fn is_arithmetic(g: &Graph, node: &Node) -> bool {
    use Binary::{Add, Div, Mul, Pow, Sub};
    matches!(node.binary(), Some(Add | Sub | Mul | Div | Pow))
        || node.unary() == Some(Unary::Neg)
        || g.is_transparent(node, node.ty.elem())
}
