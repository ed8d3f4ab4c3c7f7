//! From IR to a [`Program`]. This checks only that buffers, steps and scalar ops each stand where they belong.

use std::collections::{HashMap, HashSet};

use cranelift_entity::PrimaryMap;
use eggfuse_ir::{Attr, Diagnostic, Dim, Elem, Form, Function, Operation, RegionId, Result, SYMBOL, Value};

use super::{
    Access, Body, Branch, Buffer, BufferId, Condition, DIALECT, Inst, KernelCall, KernelDef, Loop, Nest,
    Node, NodeId, Program, Step, Storage, Store, Verified, View, Work, ops,
};
use crate::prim::{self, Binary, Unary};

impl Program {
    /// Whether `function` has been lowered to this dialect.
    pub fn is_lowered(function: &Function) -> bool {
        let mut interface = function.body().args.iter().chain(&function.body().yields);
        interface.any(|&value| function.ty(value).form() == Form::Buffer)
    }

    /// Verifies `function` as a program, if it has any op of this dialect.
    pub fn verify_loops_in(function: &Function) -> Result<()> {
        if function.all_ops().any(|op| op.kind.dialect() == DIALECT.name) {
            Program::read(function)?;
        }
        Ok(())
    }

    /// A program with the interface of `function`, with buffers for its parameters and nothing else.
    pub fn with_interface_of(function: &Function) -> Program {
        let tied: HashSet<usize> = function.outputs.iter().filter_map(|output| output.tied).collect();
        let mut signature = Function::new(function.name.clone());
        let mut buffers = PrimaryMap::new();
        for (index, (param, ty)) in function.typed_params().enumerate() {
            let ty = ty.with_form(Form::Buffer);
            signature.add_param(param.name.clone(), ty.clone());
            let storage = Storage::Param { tied: tied.contains(&index) };
            buffers.push(Buffer { ty, storage, loc: function.loc.clone() });
        }
        signature.loc.clone_from(&function.loc);
        signature.params.clone_from(&function.params);
        signature.outputs.clone_from(&function.outputs);
        signature.guards.clone_from(&function.guards);
        Program { signature, buffers, steps: Vec::new(), outputs: Vec::new() }
    }

    pub fn read(function: &Function) -> Result<Verified> {
        if let Some((param, ty)) = function.typed_params().find(|(_, ty)| ty.form() != Form::Buffer) {
            let message = format!("expected a lowered function, but {:?} is {ty}", param.name);
            return Err(Diagnostic::at(&function.loc, message));
        }
        let program = Program::with_interface_of(function);
        let ids = function.body().args.iter().copied().zip(program.buffers.keys()).collect();
        let mut reader = Reader { function, program, ids };
        reader.program.steps = reader.steps(Function::BODY)?;
        let outputs = function.body().yields.iter().map(|&value| reader.buffer(value));
        reader.program.outputs =
            outputs.collect::<Result<_>>().map_err(|error| error.or_at(&function.loc))?;
        reader.program.verify()
    }
}

struct Reader<'a> {
    function: &'a Function,
    program: Program,
    ids: HashMap<Value, BufferId>,
}

impl Reader<'_> {
    fn steps(&mut self, region: RegionId) -> Result<Vec<Step>> {
        let mut steps = Vec::new();
        for op in self.function.ops(region) {
            if let Some(storage) = self.storage(op) {
                let buffer =
                    Buffer { ty: self.function.ty(op.result()).clone(), storage, loc: op.loc.clone() };
                self.ids.insert(op.result(), self.program.buffers.push(buffer));
            } else {
                let work = self.work(op).map_err(|error| error.or_at(&op.loc))?;
                steps.push(Step { work, loc: op.loc.clone() });
            }
        }
        Ok(steps)
    }

    /// `None` if `op` does not declare a buffer.
    fn storage(&self, op: &Operation) -> Option<Storage> {
        let form = self.function.ty(*op.results.first()?).form();
        if !matches!(form, Form::Buffer | Form::Scratch) {
            return None;
        }
        Some(match op.kind {
            kind if kind == &ops::ALLOC => Storage::Arena {
                live: op.attrs.get("live").and_then(Attr::as_indices).map(|live| live[0]..=live[1]),
            },
            kind if kind == &ops::GLOBAL => Storage::Global,
            kind if kind == &ops::OUTPUT => Storage::Output,
            kind if kind == &prim::WEIGHT => Storage::Weight(op.attrs.clone()),
            kind if kind == &prim::CONSTANT => Storage::Constant(op.attrs.clone()),
            _ => return None,
        })
    }

    fn buffer(&self, value: Value) -> Result<BufferId> {
        self.ids.get(&value).copied().ok_or_else(|| "expected a buffer declared outside any loop body".into())
    }

    fn buffers(&self, values: &[Value]) -> Result<Vec<BufferId>> {
        values.iter().map(|&value| self.buffer(value)).collect()
    }

    fn work(&mut self, op: &Operation) -> Result<Work> {
        Ok(match op.kind {
            kind if kind == &ops::NEST => {
                let extents = op.attrs.dims("extents");
                let tile = op.attrs.get("tile").and_then(Attr::as_index);
                Work::Nest(Nest { body: self.body(op.regions[0], extents.len())?, extents, tile })
            }
            kind if kind == &ops::IF => {
                let condition = match op.operands[..] {
                    [flag] => Condition::Flag(self.buffer(flag)?),
                    _ => Condition::When(op.attrs.dim("when").clone()),
                };
                Work::Branch(Branch {
                    condition,
                    arms: [self.steps(op.regions[0])?, self.steps(op.regions[1])?],
                })
            }
            kind if kind == &ops::FOR => {
                let mut states = self.buffers(&op.operands[1..])?;
                let stacks = states.split_off(op.attrs.index("states"));
                let (index, body) = (self.buffer(op.operands[0])?, self.steps(op.regions[0])?);
                Work::Loop(Loop { turns: prim::Turns::of(&op.attrs), index, states, stacks, body })
            }
            kind if kind == &ops::YIELD => Work::Yield(self.buffers(&op.operands)?),
            kind if kind == &ops::BIND => {
                Work::Bind { size: self.buffer(op.operands[0])?, symbol: SYMBOL.of(&op.attrs) }
            }
            kind => match KernelDef::of(kind) {
                Some(def) => Work::Kernel(Box::new(self.kernel(def, op)?)),
                None => {
                    return Err(format!(
                        "expected a buffer or a step of the loop dialect, found {}",
                        kind.name
                    )
                    .into());
                }
            },
        })
    }

    fn kernel(&self, def: &'static KernelDef, op: &Operation) -> Result<KernelCall> {
        let mut buffers = self.buffers(&op.operands)?;
        let scratch = buffers.pop_if(|&mut id| self.program.buffers[id].ty.form() == Form::Scratch);
        let count = buffers.len();
        let offsets = op.attrs.get("offsets").map_or(Some(vec![Dim::ZERO; count].into()), Attr::as_dims);
        let strides: Option<Vec<_>> = match op.attrs.get("strides") {
            Some(lists) => lists.as_list().and_then(|lists| lists.iter().map(Attr::as_dims).collect()),
            None => Some(vec![Default::default(); count]),
        };
        let Some((offsets, strides)) =
            offsets.zip(strides).filter(|(a, b)| a.len() == count && b.len() == count)
        else {
            return Err(
                format!("expected an offset and a list of strides for each of {count} buffers").into()
            );
        };
        let accesses = offsets.into_iter().zip(strides).map(|(offset, strides)| Access { offset, strides });
        let extents = op.attrs.get("extents").and_then(Attr::as_dims).unwrap_or_default();
        let body = |is_wanted: bool, rank| is_wanted.then(|| self.body(op.regions[0], rank)).transpose();
        Ok(KernelCall {
            def,
            attrs: op.attrs.filtered(|name, _| !["extents", "offsets", "strides"].contains(&name)),
            views: buffers
                .into_iter()
                .zip(accesses)
                .map(|(buffer, access)| View { buffer, access })
                .collect(),
            epilogue: body(def.has_epilogue(), extents.len())?,
            score: body(def.has_score(), extents.len().saturating_sub(2))?,
            extents,
            scratch,
        })
    }

    fn body(&self, region: RegionId, rank: usize) -> Result<Body> {
        let mut reader = BodyReader { reader: self, rank, body: Body::default(), ids: HashMap::new() };
        for (side, &accumulator) in self.function[region].args.iter().enumerate() {
            let elem = self.function.ty(accumulator).elem();
            reader.ids.insert(accumulator, reader.body.push(elem, Inst::Accumulator(side)));
        }
        self.function.ops(region).try_for_each(|op| reader.add(op).map_err(|error| error.or_at(&op.loc)))?;
        reader.body.result = self.function[region].yields.first().map(|&x| reader.scalar(x)).transpose()?;
        Ok(reader.body)
    }
}

struct BodyReader<'a> {
    reader: &'a Reader<'a>,
    rank: usize,
    body: Body,
    ids: HashMap<Value, NodeId>,
}

impl BodyReader<'_> {
    fn add(&mut self, op: &Operation) -> Result<()> {
        if op.is(&ops::STORE) {
            self.body.stores.push(Store { value: self.operand(op, 0)?, view: self.view(op, 1)? });
            return Ok(());
        }
        let ty = op.results.first().map(|&result| self.reader.function.ty(result));
        let Some(ty) = ty.filter(|ty| ty.form() == Form::Scalar && !ty.elem().is_half()) else {
            return Err(format!(
                "expected {} in a body to give a scalar that is no 16-bit float",
                op.kind.name
            )
            .into());
        };
        let node = match op.kind {
            kind if kind == &prim::CONSTANT => {
                Node::constant(ty.elem(), prim::constant_value(&op.attrs, ty)?.get(0))
            }
            _ => Node { inst: self.inst(op)?, elem: ty.elem() },
        };
        self.ids.insert(op.result(), self.body.add(node));
        Ok(())
    }

    fn inst(&self, op: &Operation) -> Result<Inst> {
        let operand = |index| self.operand(op, index);
        Ok(match op.kind {
            kind if kind == &ops::LOAD => Inst::Load { view: self.view(op, 0)?, gather: self.gather(op)? },
            kind if kind == &ops::INDEX => Inst::Index(self.access(op)?),
            kind if kind == &ops::REDUCE => Inst::Reduce(ops::reduction(&op.attrs), operand(0)?),
            kind if kind == &ops::ROUND => {
                Inst::Round(if op.attrs.str("to") == "f16" { Elem::F16 } else { Elem::Bf16 }, operand(0)?)
            }
            kind if kind == &prim::CHECK_INDEX => Inst::CheckIndex {
                index: operand(0)?,
                size: op.attrs.dim("size").clone(),
                loc: op.loc.clone(),
            },
            kind if kind == &prim::SELECT => Inst::Select(operand(0)?, operand(1)?, operand(2)?),
            kind if kind == &prim::CAST => Inst::Cast(operand(0)?),
            kind => match (Unary::of(kind), Binary::of(kind)) {
                (Some(unary), _) => Inst::Unary(unary, operand(0)?),
                (_, Some(binary)) => Inst::Binary(binary, operand(0)?, operand(1)?),
                _ => return Err(format!("{} cannot be in a loop body", kind.name).into()),
            },
        })
    }

    fn gather(&self, op: &Operation) -> Result<Option<(NodeId, Dim)>> {
        let Some(stride) = op.attrs.get("index_stride").and_then(Attr::as_dim) else { return Ok(None) };
        Ok(Some((self.operand(op, 1)?, stride.clone())))
    }

    fn operand(&self, op: &Operation, index: usize) -> Result<NodeId> {
        self.scalar(op.operands[index])
    }

    fn scalar(&self, value: Value) -> Result<NodeId> {
        self.ids.get(&value).copied().ok_or_else(|| "expected a scalar from the same body".into())
    }

    fn access(&self, op: &Operation) -> Result<Access> {
        let offset = op.attrs.get("offset").and_then(Attr::as_dim).cloned().unwrap_or(Dim::ZERO);
        let access = Access { offset, strides: op.attrs.dims("strides") };
        // The verifier would name only the step's line.
        access.expect_rank(self.rank)?;
        Ok(access)
    }

    fn view(&self, op: &Operation, index: usize) -> Result<View> {
        Ok(View { buffer: self.reader.buffer(op.operands[index])?, access: self.access(op)? })
    }
}
