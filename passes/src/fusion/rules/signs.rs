//! Finding the minus sign of a rotation in its table of sines.
//!
//! This only decides what is called a rotation: `nn.rope` gives the source's answer for any table.

use egg::Id;
use eggfuse_dialects::prim::{self, Binary, Unary};
use eggfuse_ir::{AXIS, Attr, Dim, Read, Trait};

use crate::fusion::budgets::{CHAIN, Fuel, VISITS};
use crate::fusion::graph::{Graph, Node};

/// Along `axis`, each `run` of indices is followed by one with the other members of their pairs.
#[derive(Clone, Copy)]
struct Pairs {
    axis: usize,
    run: usize,
}

impl Pairs {
    /// The pairs whose members lie `distance` apart in row-major order.
    fn at(shape: &[Dim], distance: &Dim) -> Option<Pairs> {
        (0..shape.len()).rev().find_map(|axis| {
            let stride: Dim = shape[axis + 1..].iter().product();
            let run =
                (stride != 0).then(|| distance.exact_div(&stride))??.as_usize().filter(|&run| run > 0)?;
            shape[axis].as_usize()?.is_multiple_of(2 * run).then_some(Pairs { axis, run })
        })
    }

    fn distance(self, shape: &[Dim]) -> Dim {
        shape[self.axis + 1..].iter().product::<Dim>() * self.run
    }
}

/// Whether `class`, broadcast to `shape`, has opposite values for the members of pairs that lie `distance` apart.
pub(super) fn alternates(g: &Graph, class: Id, shape: &[Dim], distance: &Dim) -> bool {
    let own = Pairs::at(shape, distance).and_then(|pairs| {
        let axis = (pairs.axis + g.rank(class)).checked_sub(shape.len())?;
        (g.shape(class)[axis] == shape[pairs.axis]).then_some(Pairs { axis, ..pairs })
    });
    own.is_some_and(|pairs| is_signed(g, class, pairs, &mut VISITS.fuel()))
}

fn is_signed(g: &Graph, class: Id, pairs: Pairs, fuel: &mut Fuel) -> bool {
    let distance = pairs.distance(g.shape(class));
    if let Some((table, distance)) = g.table(class).zip(distance.as_usize()) {
        let mut firsts = (0..table.len()).filter(|at| (at / distance).is_multiple_of(2));
        return firsts.all(|at| table.get(at).to_f64() == -table.get(at + distance).to_f64());
    }
    fuel.spend(g).is_some()
        && g.nodes(class).iter().any(|node| match node.operands[..] {
            [] => node.attrs.get("alternates").and_then(Attr::as_dim) == Some(&distance),
            [x] if node.is(&prim::RESHAPE) => {
                Pairs::at(g.shape(x), &distance).is_some_and(|pairs| is_signed(g, x, pairs, fuel))
            }
            [a, b] if node.is(&prim::CONCAT) && AXIS.of(&node.attrs) == pairs.axis => {
                g.shape(a)[pairs.axis].as_usize() == Some(pairs.run) && are_opposite(g, a, b)
            }
            [_, a, b] if node.is(&prim::SELECT) => are_opposite(g, a, b),
            _ => {
                is_odd(node)
                    && sources(g, node, pairs).into_iter().any(|(x, pairs)| is_signed(g, x, pairs, fuel))
            }
        })
}

/// Whether negating an operand negates the result.
fn is_odd(node: &Node) -> bool {
    node.has(Trait::Layout)
        || [&prim::CAST, &prim::GATHER, &prim::MATMUL].contains(&node.kind)
        || matches!(node.unary(), Some(Unary::Neg | Unary::Sin))
        || matches!(node.binary(), Some(Binary::Mul | Binary::Div))
}

/// The operands whose pairs become the `pairs` of `node`.
fn sources(g: &Graph, node: &Node, Pairs { axis, run }: Pairs) -> Vec<(Id, Pairs)> {
    let map = g.instance(node).indexing();
    let holds_pairs = |size: &Dim| size.as_usize().is_some_and(|size| size.is_multiple_of(2 * run));
    let source = |(operand, own, read): (usize, usize, &Read)| {
        let (x, (to, start, step)) = (node.operands[operand], read.affine()?);
        ((to, step) == (axis, 1) && holds_pairs(&start) && holds_pairs(&g.shape(x)[own]))
            .then_some((x, Pairs { axis: own, run }))
    };
    map.reads().filter_map(source).collect()
}

/// Whether `a` and `b` are cut from one value, and just one of them is negated on the way.
fn are_opposite(g: &Graph, a: Id, b: Id) -> bool {
    let signed = |mut class| {
        let (mut factor, mut fuel) = (1.0, CHAIN.fuel());
        loop {
            let (more, base) = g.scaled(class);
            factor *= more;
            match g
                .nodes(base)
                .iter()
                .find(|node| node.operands.len() == 1 && node.unary() != Some(Unary::Neg) && is_odd(node))
            {
                Some(node) if fuel.spend(g).is_some() => class = node.operands[0],
                _ => return (factor, g.find(base)),
            }
        }
    };
    let (factor, source) = signed(b);
    signed(a) == (-factor, source)
}
