//! Any elementwise function of a product of queries and keys, as a [`Score`].

use egg::Id;
use eggfuse_dialects::declared::Expr;
use eggfuse_dialects::nn::Score;
use eggfuse_dialects::prim::{self, Binary};
use eggfuse_ir::{Elem, Trait};

use crate::fusion::budgets::{Fuel, VISITS};
use crate::fusion::graph::{Graph, Node};
use crate::fusion::known::matrix;
use crate::fusion::numerics::shortened;

/// An expression of the scaled product and of `operands`, none of which it had to look into.
#[derive(Clone)]
pub(super) struct ScoreBody {
    pub expr: Expr,
    pub operands: Vec<Id>,
}

/// A matmul, as the class that the source has for it, and as a node in the layout of the scores.
pub(super) struct Products {
    pub class: Id,
    pub node: Node,
}

struct Reader<'a> {
    products: &'a Products,
    whole: Elem,
    /// The constant factor of the first use of the products.
    scale: Option<f64>,
    operands: Vec<Id>,
    visits: Fuel,
}

impl ScoreBody {
    /// `class` as a function of the `products` times a scale, and that scale.
    pub(super) fn of(g: &mut Graph, class: Id, products: &Products, whole: Elem) -> Option<(ScoreBody, f64)> {
        let mut reader = Reader { products, whole, scale: None, operands: Vec::new(), visits: VISITS.fuel() };
        let expr = reader.dependent(g, class)?;
        Some((ScoreBody { expr, operands: reader.operands }, reader.scale?))
    }

    pub(super) fn score(&self) -> Option<Score> {
        Score::new(&self.expr).ok()
    }
}

impl Reader<'_> {
    /// `None` if `class` is no function of the products that a score can hold.
    fn dependent(&mut self, g: &mut Graph, class: Id) -> Option<Expr> {
        self.visits.spend(g).and(g.steps_to(class, |own| g.same(own, self.products.class)))?;
        let (factor, base) =
            Some(g.scaled(class)).filter(|(factor, _)| factor.is_normal()).unwrap_or((1.0, class));
        if g.readings(base).iter().any(|node| self.is_product(g, node)) {
            let ratio = shortened(self.whole, factor / *self.scale.get_or_insert(factor));
            let product = Score::product();
            return Some(if ratio == 1.0 {
                product
            } else {
                Expr::binary(Binary::Mul, product, Expr::Number(ratio))
            });
        }
        let nodes = g.readings(class);
        let steps = |&x: &Id| g.steps_to(x, |own| g.same(own, self.products.class));
        let nearest =
            nodes.iter().filter_map(|node| Some((node.operands.iter().filter_map(steps).min()?, node)));
        let (_, node) = nearest.min_by_key(|&(steps, _)| steps)?;
        self.node(g, node)
    }

    fn is_product(&self, g: &Graph, node: &Node) -> bool {
        let mut operands = node.operands.iter().zip(&self.products.node.operands);
        node.is(&prim::MATMUL) && operands.all(|(&a, &b)| g.same(a, b))
    }

    fn node(&mut self, g: &mut Graph, node: &Node) -> Option<Expr> {
        let x = node.operands[0];
        if g.is_transparent(node, self.whole) {
            return self.dependent(g, x);
        }
        if node.is(&prim::CAST) {
            let is_from_truth = g.elem(x) == Elem::Bool && node.ty.elem().is_float();
            let condition = is_from_truth.then(|| self.dependent(g, x))??;
            return Some(Expr::call(&prim::SELECT, [condition, Expr::Number(1.0), Expr::Number(0.0)]));
        }
        if !node.has(Trait::Elementwise) || !node.attrs.is_empty() {
            return None;
        }
        let mut dependent = |&x: &Id| (matrix(g.ty(x)) == matrix(&node.ty)).then(|| self.dependent(g, x))?;
        let found: Vec<Option<Expr>> = node.operands.iter().map(&mut dependent).collect();
        found.iter().any(Option::is_some).then_some(())?;
        let operands =
            found.into_iter().zip(&node.operands).map(|(own, &x)| own.unwrap_or_else(|| self.operand(g, x)));
        Some(Expr::call(node.kind, Vec::from_iter(operands)))
    }

    fn operand(&mut self, g: &Graph, class: Id) -> Expr {
        if let Some(number) = g.number(class).filter(|number| g.elem(class).is_float() && !number.is_nan()) {
            return Expr::Number(shortened(self.whole, number));
        }
        let index =
            self.operands.iter().position(|&known| g.same(known, class)).unwrap_or(self.operands.len());
        if index == self.operands.len() {
            self.operands.push(class);
        }
        Score::operand(index)
    }
}
