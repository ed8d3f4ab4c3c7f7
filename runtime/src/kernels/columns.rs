//! `loop.down_columns`.

use std::mem::MaybeUninit;

use eggfuse_dialects::loops::{KernelCall, kernels};
use eggfuse_dialects::prim::{self, Reduction};
use eggfuse_ir::Elem;
use eggfuse_kernels::{Columns, Fold};

use super::{Arguments, Fitted, Loading, Prepared, Site};
use crate::machine::Machine;
use crate::memory::Frame;

#[derive(Clone, Copy)]
enum Task {
    Fold(Fold),
    RunningSum,
}

struct FittedColumns {
    task: Task,
    arguments: Arguments<3>,
}

fn task(call: &KernelCall, loading: &Loading<'_>) -> Option<Task> {
    let (kind, _) =
        kernels::callee(&call.attrs).ok().filter(|(_, attrs)| attrs.axes()[..] == [call.batch().len()])?;
    let elem = loading.buffers[call.views[1].buffer].ty.elem();
    if kind == &prim::CUMSUM {
        return (elem.bytes() >= 4).then_some(Task::RunningSum);
    }
    Some(Task::Fold(match Reduction::of(kind).filter(|_| kernels::folds_columns(elem))? {
        Reduction::Sum => Fold::Sum,
        Reduction::Mean => Fold::Mean,
        Reduction::Prod => Fold::Product,
        Reduction::Max => Fold::Max,
        Reduction::Min => Fold::Min,
    }))
}

pub(super) fn suits(call: &KernelCall, loading: &Loading<'_>) -> bool {
    task(call, loading).is_some()
}

pub(super) fn prepare(call: &KernelCall, loading: &Loading<'_>) -> Box<dyn Prepared> {
    Box::new(task(call, loading).expect("it suits"))
}

impl Prepared for Task {
    fn fit(&self, site: &Site<'_>) -> Result<Box<dyn Fitted>, String> {
        Ok(Box::new(FittedColumns { task: *self, arguments: site.arguments(&site.call.shape(&["n"]))? }))
    }
}

impl Fitted for FittedColumns {
    unsafe fn run(&self, frame: &Frame<'_>, _: &mut [MaybeUninit<u8>]) -> eggfuse_ir::Result<()> {
        let Machine { cpu, pool, .. } = frame.machine;
        let Arguments { ref batch, sizes: [rows, _, cols], .. } = self.arguments;
        let (columns, [result, x]) = (Columns { batch, rows, cols }, self.arguments.views(frame.memory));
        // SAFETY: the caller's promise. The verifier gave the result the type that the op does.
        unsafe {
            match (self.task, self.arguments.elem(1)) {
                (Task::Fold(fold), Elem::F32) => columns.fold::<f32>(fold, x, result, cpu, pool),
                (Task::Fold(fold), Elem::F64) => columns.fold::<f64>(fold, x, result, cpu, pool),
                (Task::Fold(fold), Elem::I32) => columns.fold::<i32>(fold, x, result, cpu, pool),
                (Task::Fold(fold), _) => columns.fold::<i64>(fold, x, result, cpu, pool),
                (_, Elem::F32) => columns.accumulate::<f32>(x, result, cpu, pool),
                (_, Elem::F64) => columns.accumulate::<f64>(x, result, cpu, pool),
                (_, Elem::I32 | Elem::U32) => columns.accumulate::<i32>(x, result, cpu, pool),
                _ => columns.accumulate::<i64>(x, result, cpu, pool),
            }
        }
        Ok(())
    }
}
