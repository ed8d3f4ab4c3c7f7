//! From verified IR to a [`Program`], checking what no single op can:
//!
//! - buffers, steps and scalar ops each stand where they belong, and an access has a stride for each loop;
//! - a gather's index comes from `prim.check_index`, and an epilogue neither reduces nor checks indices;
//! - only temporaries, outputs, globals and tied parameters are written;
//! - a step that writes a buffer uses it in no other way, except that a body may load just what it stores;
//! - a step that writes a global touches only constant buffers;
//! - each output is its own `loop.output`, or the parameter that it is tied to.

use std::collections::{HashMap, HashSet};

use cranelift_entity::{EntityRef, PrimaryMap};
use eggfuse_ir::{Attr, Diagnostic, Dim, Elem, Form, Function, Operation, RegionId, Result, Shape, Value};

use super::{
    Access, AttentionCall, Body, Branch, Buffer, BufferId, Call, Condition, Inst, MAX_BODY_NODES, Matmul,
    Nest, Node, NodeId, Program, Step, Storage, Store, Touch, View, Work, ops,
};
use crate::nn::Attention;
use crate::prim::{self, Binary, Unary};

impl Program {
    /// Whether `function` has been lowered to this dialect.
    pub fn is_lowered(function: &Function) -> bool {
        let mut interface = function.body().args.iter().chain(&function.body().yields);
        interface.any(|&value| function.ty(value).form() == Form::Buffer)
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

    pub fn read(function: &Function) -> Result<Program> {
        if let Some((param, ty)) = function.typed_params().find(|(_, ty)| ty.form() != Form::Buffer) {
            let message = format!("expected a lowered function, but {:?} is {ty}", param.name);
            return Err(Diagnostic::at(&function.loc, message));
        }
        let program = Program::with_interface_of(function);
        let ids = function.body().args.iter().copied().zip(program.buffers.keys()).collect();
        let mut reader = Reader { function, program, ids };
        reader.program.steps = reader.steps(Function::BODY)?;
        reader.program.outputs = reader.outputs()?;
        Ok(reader.program)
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
                self.check_writes(&work).map_err(|message| Diagnostic::at(&op.loc, message))?;
                steps.push(Step { work, loc: op.loc.clone() });
            }
        }
        Ok(steps)
    }

    fn outputs(&self) -> Result<Vec<BufferId>> {
        let (function, buffers) = (self.function, &self.program.buffers);
        let mut outputs = Vec::new();
        let mut returned = HashSet::new();
        for (output, value) in function.outputs.iter().zip(&function.body().yields) {
            let id = self.ids.get(value).copied().filter(|&id| match output.tied {
                Some(param) => id.index() == param,
                None => buffers[id].storage == Storage::Output && returned.insert(id),
            });
            let Some(id) = id else {
                let name = &output.name;
                let message = format!("expected {name:?} to be its own loop.output, or its tied parameter");
                return Err(Diagnostic::at(&function.loc, message));
            };
            outputs.push(id);
        }
        match buffers.iter().find(|(id, buffer)| buffer.storage == Storage::Output && !returned.contains(id))
        {
            Some((_, buffer)) => Err(Diagnostic::at(&buffer.loc, "this loop.output is not returned")),
            None => Ok(outputs),
        }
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

    fn work(&mut self, op: &Operation) -> Result<Work> {
        Ok(match op.kind {
            kind if kind == &ops::NEST => {
                let extents = op.attrs.dims("extents");
                let tile = op.attrs.get("tile").and_then(Attr::as_index);
                Work::Nest(Nest { body: self.body(op.regions[0], extents.len())?, extents, tile })
            }
            kind if kind == &ops::MATMUL => Work::Matmul(Box::new(self.matmul(op)?)),
            kind if kind == &ops::ATTENTION => Work::Attention(Box::new(self.attention(op)?)),
            kind if kind == &ops::CALL => {
                let (kind, attrs) = ops::callee(&op.attrs)?;
                let operands =
                    op.operands[1..].iter().map(|&value| self.buffer(value)).collect::<Result<_>>()?;
                Work::Call(Call { kind, attrs, operands, result: self.buffer(op.operands[0])? })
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
            kind => {
                return Err(
                    format!("expected a buffer or a step of the loop dialect, found {}", kind.name).into()
                );
            }
        })
    }

    fn matmul(&self, op: &Operation) -> Result<Matmul> {
        let (mut rhs, scratch) = self.views(op)?;
        let lhs = rhs.remove(0);
        let extents = op.attrs.dims("extents");
        let epilogue = self.body(op.regions[0], extents.len())?;
        if epilogue.nodes().any(|(_, node)| matches!(node.inst, Inst::Reduce(..) | Inst::CheckIndex { .. })) {
            return Err("a matmul's body cannot reduce or check an index".into());
        }
        Ok(Matmul { extents, depth: op.attrs.dim("depth").clone(), lhs, rhs, epilogue, scratch })
    }

    fn attention(&self, op: &Operation) -> Result<AttentionCall> {
        let (views, scratch) = self.views(op)?;
        let extents = op.attrs.dims("extents");
        if views.iter().any(|view| view.access.strides.last() != Some(&Dim::ONE)) {
            return Err("expected the last stride of each operand to be 1".into());
        }
        let (batch, sizes) = extents.split_last_chunk().expect("inference wants four extents");
        let [queries, keys, depth, width] = sizes.clone();
        let attention = Attention::of(&op.attrs);
        Ok(AttentionCall { batch: batch.into(), queries, keys, depth, width, views, attention, scratch })
    }

    /// A kernel's buffer operands, and its scratch.
    fn views(&self, op: &Operation) -> Result<(Vec<View>, Option<BufferId>)> {
        let strides = op.attrs.get("strides").and_then(Attr::as_list).unwrap_or_default();
        let offsets = op.attrs.get("offsets").and_then(Attr::as_dims).unwrap_or_default();
        let view = |(at, strides): (usize, &Attr)| {
            let offset = offsets.get(at).cloned().unwrap_or(Dim::ZERO);
            let access = Access { offset, strides: strides.as_dims().unwrap_or_default() };
            Ok(View { buffer: self.buffer(op.operands[at])?, access })
        };
        let scratch = op.operands.get(strides.len()).map(|&value| self.buffer(value)).transpose()?;
        Ok((strides.iter().enumerate().map(view).collect::<Result<_>>()?, scratch))
    }

    fn body(&self, region: RegionId, rank: usize) -> Result<Body> {
        if self.function[region].ops.len() > 2 * MAX_BODY_NODES {
            return Err(format!("expected at most {MAX_BODY_NODES} ops and as many stores in a body").into());
        }
        let mut reader = BodyReader { reader: self, rank, body: Body::default(), ids: HashMap::new() };
        for (side, &product) in self.function[region].args.iter().enumerate() {
            reader.ids.insert(product, reader.body.push(Elem::F32, Inst::Accumulator(side)));
        }
        self.function.ops(region).try_for_each(|op| reader.add(op).map_err(|error| error.or_at(&op.loc)))?;
        let body = reader.body;
        let uniform = body.uniform_nodes();
        if body.len() > MAX_BODY_NODES {
            return Err(
                format!("expected at most {MAX_BODY_NODES} ops in a body, found {}", body.len()).into()
            );
        }
        if body.stores.iter().any(|store| store.view.access.is_uniform() && !uniform[store.value.index()]) {
            return Err("a store with a last stride of 0 needs a value that is the same along the row".into());
        }
        Ok(body)
    }

    fn check_writes(&self, work: &Work) -> Result<(), String> {
        let touches = work.touches();
        let storage = |id: BufferId| &self.program.buffers[id].storage;
        for (at, written) in touches.iter().enumerate().filter(|(_, touch)| touch.writes) {
            match storage(written.buffer) {
                Storage::Param { tied: false } | Storage::Weight(_) | Storage::Constant(_) => {
                    return Err(
                        "cannot write to a weight, a constant, or a parameter that no output is tied to"
                            .into(),
                    );
                }
                Storage::Global if touches.iter().any(|touch| !storage(touch.buffer).is_constant()) => {
                    return Err(
                        "a step that writes a loop.global may touch only weights, constants and globals"
                            .into(),
                    );
                }
                _ => {}
            }
            let is_own_load =
                |touch: &Touch<'_>| !touch.writes && touch.view.is_some() && touch.range == written.range;
            let mut others =
                touches.iter().enumerate().filter(|&(other, _)| other != at).map(|(_, touch)| touch);
            if others.any(|other| other.buffer == written.buffer && !is_own_load(other)) {
                return Err(
                    "a step that writes a buffer may only load the very elements that it stores".into()
                );
            }
        }
        Ok(())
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
        let index = self.operand(op, 1)?;
        match self.body[index].inst {
            Inst::CheckIndex { .. } => Ok(Some((index, stride.clone()))),
            _ => Err("expected the index of a load to come from prim.check_index".into()),
        }
    }

    fn operand(&self, op: &Operation, index: usize) -> Result<NodeId> {
        self.ids
            .get(&op.operands[index])
            .copied()
            .ok_or_else(|| "expected a scalar from the same body".into())
    }

    fn access(&self, op: &Operation) -> Result<Access> {
        let strides: Shape = op.attrs.dims("strides");
        if strides.len() != self.rank {
            return Err(format!(
                "expected {} strides, one for each loop, found {}",
                self.rank,
                strides.len()
            )
            .into());
        }
        Ok(Access {
            offset: op.attrs.get("offset").and_then(Attr::as_dim).cloned().unwrap_or(Dim::ZERO),
            strides,
        })
    }

    fn view(&self, op: &Operation, index: usize) -> Result<View> {
        Ok(View { buffer: self.reader.buffer(op.operands[index])?, access: self.access(op)? })
    }
}
