//! Operators that hold graphs.

use eggfuse_dialects::prim::{Binary, Prim};
use eggfuse_ir::{Diagnostic, Dim, Elem, Result, Value};

use super::slicing::reversed;
use super::{Node, Operator, Turn, many, position};

pub(super) const OPERATORS: &[Operator] = &[
    many("If", |n| n.branch(n.input(0)?, ["then_branch", "else_branch"])),
    many("Loop", repeat).only_run().note(UNROLLED),
    many("Scan", scan).only_run().since(9).note("from opset 9. A state keeps its shape."),
];

const UNROLLED: &str = "if a state changes its shape, or a size depends on the turn, the loop is unrolled, and so \
    compiles for each number of turns. One with both a condition and scan outputs runs twice, first to count its turns.";
/// More turns than any run lasts for.
const ENDLESS: i64 = 1 << 46;

fn repeat(n: &mut Node) -> Result<Vec<Value>> {
    let always = n.scalar(Elem::Bool, true)?;
    let (limit, condition) = (n.optional(0), n.optional(1).unwrap_or(always));
    let condition = n.regrouped(condition, &[])?;
    let initial = (2..n.input_count()).map(|index| n.input(index)).collect::<Result<Vec<_>>>()?;
    n.expect_at_most("the number of states", &(initial.len() + 1).into(), &n.body_outputs()?.into())?;
    match n.as_region(|n| as_loop(n, limit, condition, &initial))? {
        Some(results) => Ok(results),
        None => unrolled(n, limit, condition, initial),
    }
}

/// One turn of a `Loop`: whether to go on, and the body's other outputs.
fn turn(n: &mut Node, index: Value, states: &[Value]) -> Result<(Value, Vec<Value>)> {
    let always = n.scalar(Elem::Bool, true)?;
    let own = [n.as_body_input(index, 0)?, n.as_body_input(always, 1)?];
    let mut outputs = n.body(&[&own, states].concat())?;
    Ok((n.regrouped(outputs.remove(0), &[])?, outputs))
}

fn as_loop(n: &mut Node, limit: Option<Value>, condition: Value, initial: &[Value]) -> Result<Vec<Value>> {
    let limit = limit.map_or(Ok(ENDLESS.into()), |limit| n.dim_of(limit))?;
    let limit =
        limit.as_constant().map_or_else(|| limit.maximum(&Dim::ZERO), |limit| limit.clamp(0, ENDLESS).into());
    let is_true = |n: &mut Node, flag: Value| n.known_dims(flag).is_some_and(|known| known == [Dim::ONE]);
    // Rows need room for exactly the turns that there are, so a loop that may stop early counts them first.
    let has_rows = n.body_outputs()? > initial.len() + 1;
    let counter = has_rows.then(|| n.scalar(Elem::I64, 0)).transpose()?;
    let all = [&[condition], counter.as_slice(), initial].concat();
    let (own, mut may_stop) = (all.len() - initial.len(), !is_true(n, condition));
    let mut results = n.repeated(&limit, &all, |n, index, states| {
        let (goes_on, mut next) = turn(n, index, &states[own..])?;
        may_stop |= !is_true(n, goes_on);
        let rows = next.split_off(initial.len());
        let count = has_rows.then(|| n.binary_scalar(Binary::Add, index, 1)).transpose()?;
        let states = [&[goes_on], count.as_slice(), &next].concat();
        Ok(Turn { states, rows: if may_stop { Vec::new() } else { rows }, is_conditional: may_stop })
    })?;
    if !(may_stop && has_rows) {
        return Ok(results.split_off(own));
    }
    let count = n.dim_of(results[1])?;
    n.repeated(&count, initial, |n, index, states| {
        let (_, mut states) = turn(n, index, states)?;
        Ok(Turn { rows: states.split_off(initial.len()), states, is_conditional: false })
    })
}

fn unrolled(
    n: &mut Node,
    limit: Option<Value>,
    mut condition: Value,
    mut states: Vec<Value>,
) -> Result<Vec<Value>> {
    let mut stacks = vec![Vec::new(); n.body_outputs()? - states.len() - 1];
    for index in 0..limit.map_or(Ok(ENDLESS), |limit| n.int_of(limit))? {
        if n.int_of(condition)? == 0 {
            break;
        }
        let (index, count) = (n.scalar(Elem::I64, index)?, states.len());
        (condition, states) = turn(n, index, &states)?;
        for (stack, row) in stacks.iter_mut().zip(states.split_off(count)) {
            stack.push(n.unsqueeze(row, 0)?);
        }
    }
    for stack in stacks {
        if stack.is_empty() {
            return Err(Diagnostic::unsupported(
                "unsupported: scan outputs of an unrolled loop that has no turn",
            ));
        }
        states.push(n.concat(&stack, 0)?);
    }
    Ok(states)
}

fn scan(n: &mut Node) -> Result<Vec<Value>> {
    let (mut initial, scanned) = (n.variadic()?, n.required_int("num_scan_inputs")?);
    let states = usize::try_from(scanned)
        .ok()
        .filter(|&scanned| scanned > 0)
        .and_then(|scanned| initial.len().checked_sub(scanned));
    let states = states
        .ok_or_else(|| format!("expected `num_scan_inputs` from 1 to {}, found {scanned}", initial.len()))?;
    n.expect_at_most("the number of states", &states.into(), &n.body_outputs()?.into())?;
    let entry = |n: &Node, name: &str, index: usize| -> Result<i64> {
        Ok(n.ints(name)?.and_then(|list| list.get(index)).copied().unwrap_or(0))
    };
    n.accept(&["scan_output_axes", "scan_output_directions"]);
    let (mut sequences, mut count) = (Vec::new(), None);
    for (index, x) in initial.split_off(states).into_iter().enumerate() {
        let axis = position(entry(n, "scan_input_axes", index)?, n.rank(x))?;
        let length = n.shape(x)[axis].clone();
        count =
            Some(n.expect_equal("the length of a scan input", &length, count.as_ref().unwrap_or(&length))?);
        let x = if entry(n, "scan_input_directions", index)? == 0 { x } else { reversed(n, x, axis)? };
        sequences.push((x, axis));
    }
    let mut results = n.repeated(&count.expect("there is a scan input"), &initial, |n, index, current| {
        let elements =
            sequences.iter().map(|&(x, axis)| n.gather(x, index, axis)).collect::<Result<Vec<_>>>()?;
        let mut next = n.body(&[current, &elements].concat())?;
        Ok(Turn { rows: next.split_off(states), states: next, is_conditional: false })
    })?;
    for (index, stack) in results[states..].iter_mut().enumerate() {
        let rows =
            if entry(n, "scan_output_directions", index)? == 0 { *stack } else { reversed(n, *stack, 0)? };
        *stack = n.move_axis(rows, 0, position(entry(n, "scan_output_axes", index)?, n.rank(rows))?)?;
    }
    Ok(results)
}
