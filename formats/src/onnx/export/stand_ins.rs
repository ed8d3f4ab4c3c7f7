//! Inputs for the fused nodes to run on, in a call whose own inputs they cannot take.
//!
//! With those, the fused nodes need not be inside an `If`, where many tools would not see them.

use eggfuse_dialects::prim::{self, Binary};
use eggfuse_dialects::{nn, reference};
use eggfuse_ir::{Bindings, Builder, Dim, Elem, Function, Guard, Sizes, Symbol, Tensor, attrs};
use indexmap::IndexMap;

use crate::onnx::{Model, Specialization, import};

/// The search starts with every symbol at each of these in turn.
const STARTS: [i64; 3] = [1, 8, 64];
/// It tries no larger size for one symbol.
const MAX_SIZE: i64 = 512;
const MAX_ELEMENTS: usize = 1 << 22;

/// The shapes, by input name, of zeros that meet the guards of `function` and on which `origin` is shown to run.
/// Inputs that have a default need none.
pub(super) fn find(function: &Function, origin: &Model) -> Option<IndexMap<String, Sizes>> {
    let runnable = Model { export_opset: None, ..origin.overriding(&[]).ok()? };
    STARTS.into_iter().find_map(|start| {
        let bindings = meeting_guards(function, start)?;
        let mut zeros = IndexMap::new();
        for (param, ty) in function.typed_params() {
            if runnable.has_default_for(&param.name) {
                ty.shape().iter().all(|dim| dim.as_constant().is_some()).then_some(())?;
                continue;
            }
            let count = ty.element_count().evaluate(&bindings)?;
            let sizes =
                ty.sizes(&bindings).ok().filter(|_| ty.is_tensor() && count <= MAX_ELEMENTS as i64)?;
            zeros.insert(param.name.to_string(), Tensor::build(ty.elem(), &sizes, |_| Ok(())).ok()?);
        }
        runs_on(&runnable, &zeros)?;
        Some(zeros.into_iter().map(|(name, tensor)| (name, tensor.sizes().into())).collect())
    })
}

/// Changes one size at a time, for as long as that leaves fewer guards broken.
fn meeting_guards(function: &Function, start: i64) -> Option<Bindings> {
    let symbols = function.typed_params().flat_map(|(_, ty)| ty.shape()).filter_map(Dim::as_symbol);
    let mut sizes: IndexMap<Symbol, i64> = symbols.map(|symbol| (symbol.clone(), start)).collect();
    let flags = function.params.iter().filter_map(|param| Some((param.binds.clone()?, 0)));
    let bound = |sizes: &IndexMap<Symbol, i64>| sizes.clone().into_iter().chain(flags.clone()).collect();
    let broken = |sizes: &IndexMap<Symbol, i64>| -> Vec<&Guard> {
        let bindings = bound(sizes);
        function.guards.iter().filter(|guard| guard.check(&bindings).is_err()).collect()
    };
    while let all @ [first, ..] = &broken(&sizes)[..] {
        let mut culprits = Vec::new();
        (&first.rhs - &first.lhs).visit_symbols(&mut |symbol| culprits.extend(sizes.get_index_of(symbol)));
        let changes = (1..=MAX_SIZE).flat_map(|size| culprits.iter().map(move |&index| (index, size)));
        let mut changed = changes.map(|(index, size)| {
            let mut changed = sizes.clone();
            changed[index] = size;
            changed
        });
        sizes = changed.find(|changed| broken(changed).len() < all.len())?;
    }
    Some(bound(&sizes))
}

/// The import checks every shape. What is left to fail is an index or an integer divisor, so only those are computed.
fn runs_on(model: &Model, inputs: &IndexMap<String, Tensor>) -> Option<()> {
    // Flags decide branches. Any other value would be folded into the very ops that are looked for here.
    let is_flag = |tensor: &Tensor| tensor.elem() == Elem::Bool && tensor.len() == 1;
    let given = Specialization {
        fixes_sizes: true,
        values: inputs.clone().into_iter().filter(|(_, tensor)| is_flag(tensor)).collect(),
        shapes: inputs.iter().map(|(name, tensor)| (name.clone(), tensor.sizes().into())).collect(),
    };
    let mut function = import::import(model, &given).ok()?;
    let ops: Vec<_> = function.ops(Function::BODY).cloned().collect();
    let (mut divisors, mut indices) = (Vec::new(), Vec::new());
    let mut b = Builder::new(&mut function);
    for op in &ops {
        if op.is(&prim::OPAQUE) || !op.regions.is_empty() {
            return None;
        } else if op.is(&prim::CHECK_INDEX) {
            indices.push(op.result());
        } else if op.is(&prim::GATHER) || op.is(&prim::SCATTER) {
            let axis = if op.is(&prim::GATHER) { op.attrs.index("axis") } else { 0 };
            let size = attrs! { size: &b.shape(op.operands[0])[axis] };
            indices.push(b.op(&prim::CHECK_INDEX, &op.operands[1..2], size).ok()?);
        } else if matches!(Binary::of(op.kind), Some(Binary::Div | Binary::Rem))
            && b.elem(op.result()).is_integer()
        {
            divisors.push(op.operands[1]);
        }
    }
    function[Function::BODY].yields = [&divisors[..], &indices].concat();
    function.remove_dead_ops();
    let costly = [&prim::MATMUL, &prim::EINSUM, &nn::CONV, &nn::ATTENTION, &nn::POINTWISE_ATTENTION];
    if function.all_ops().any(|op| {
        costly.contains(&op.kind) && !function.ty(op.result()).element_count().is_at_most(&MAX_SIZE.into())
    }) {
        return None;
    }
    let values =
        reference::run(&function, &Vec::from_iter(inputs.values().cloned()), &*model.weights()).ok()?;
    values[..divisors.len()].iter().flat_map(Tensor::iter).all(|divisor| divisor.is_true()).then_some(())
}
