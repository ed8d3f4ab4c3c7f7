//! One random change to a program's types, strides, extents or buffers.

use cranelift_entity::EntityRef;
use eggfuse_dialects::loops::{
    Body, BufferId, Condition, Inst, KernelCall, NodeId, Program, Storage, View, Work,
};
use eggfuse_ir::{Dim, Elem, Shape, Type};
use rand::Rng;
use rand::rngs::SmallRng;
use rand::seq::{IndexedMutRandom, IndexedRandom};

pub(crate) fn mutate(program: &mut Program, random: &mut SmallRng) {
    let (buffers, symbols) = (program.buffers.len(), program.signature.symbols());
    let mut mutator =
        Mutator { random, buffers, symbol: symbols.first().map_or(Dim::ONE, |it| Dim::symbol(it.clone())) };
    let index = mutator.random.random_range(0..buffers);
    let id = BufferId::new(index);
    match mutator.random.random_range(0..12) {
        0 => retype(program, index, mutator.elem()),
        1 => {
            let mut shape = Shape::from(program.buffers[id].ty.shape());
            mutator.sizes(&mut shape);
            set_type(program, index, program.buffers[id].ty.with_shape(shape));
        }
        2 => {
            let storages =
                [Storage::Global, Storage::Output, Storage::UNPLANNED, Storage::Param { tied: true }];
            let live = Storage::Arena { live: Some(index..=index) };
            program.buffers[id].storage =
                storages.get(mutator.random.random_range(0..6)).unwrap_or(&live).clone();
        }
        3 => program.outputs[0] = mutator.buffer(),
        _ => {
            let step = program.steps.choose_mut(mutator.random).unwrap();
            mutator.work(&mut step.work);
        }
    }
}

pub(crate) fn retype(program: &mut Program, index: usize, elem: Elem) {
    set_type(program, index, program.buffers[BufferId::new(index)].ty.with_elem(elem));
}

/// A parameter changes in the signature too, so that the mistake is not merely that they differ.
fn set_type(program: &mut Program, index: usize, ty: Type) {
    program.buffers[BufferId::new(index)].ty = ty;
    let old = std::mem::replace(&mut program.signature, eggfuse_ir::Function::new("mutant"));
    for (param, buffer) in old.params.iter().zip(program.buffers.values()) {
        program.signature.add_param(param.name.clone(), buffer.ty.clone());
    }
    (program.signature.outputs, program.signature.guards) = (old.outputs, old.guards);
}

struct Mutator<'a> {
    random: &'a mut SmallRng,
    buffers: usize,
    symbol: Dim,
}

impl Mutator<'_> {
    fn elem(&mut self) -> Elem {
        *Elem::ALL.choose(self.random).unwrap()
    }

    /// Now and then one that does not exist.
    fn buffer(&mut self) -> BufferId {
        BufferId::new(self.random.random_range(0..=self.buffers))
    }

    fn size(&mut self, size: &Dim) -> Dim {
        let choices = [size + 1, size - 1, size * 2, -size, Dim::ZERO, Dim::ONE, self.symbol.clone()];
        choices.choose(self.random).unwrap().clone()
    }

    fn sizes(&mut self, sizes: &mut Shape) {
        match (self.random.random_range(0..10), sizes.choose_mut(self.random)) {
            (0, _) | (_, None) => sizes.insert(0, 2.into()),
            (1, _) => drop(sizes.remove(0)),
            (_, Some(size)) => *size = self.size(size),
        }
    }

    fn view(&mut self, view: &mut View) {
        let extreme = Dim::from(*[i64::MAX, i64::MIN + 1, 1 << 40].choose(self.random).unwrap());
        match self.random.random_range(0..8) {
            0 | 1 => view.buffer = self.buffer(),
            2 => view.access.offset = self.size(&view.access.offset),
            3 => *view.access.strides.choose_mut(self.random).unwrap_or(&mut view.access.offset) = extreme,
            _ => self.sizes(&mut view.access.strides),
        }
    }

    fn work(&mut self, work: &mut Work) {
        match work {
            Work::Nest(nest) if self.random.random_ratio(1, 4) => self.sizes(&mut nest.extents),
            Work::Nest(nest) => self.body(&mut nest.body),
            Work::Kernel(call) => self.kernel(call),
            Work::Bind { size, .. } => *size = self.buffer(),
            Work::Yield(buffers) => *buffers.choose_mut(self.random).unwrap() = self.buffer(),
            Work::Loop(repeated) => match self.random.random_range(0..6) {
                0 => repeated.turns.count = self.size(&repeated.turns.count).minimum(&64.into()),
                1 => repeated.turns.conditional ^= true,
                2 => repeated.index = self.buffer(),
                3 => *repeated.states.choose_mut(self.random).unwrap() = self.buffer(),
                _ => {
                    let step = repeated.body.choose_mut(self.random).unwrap();
                    self.work(&mut step.work);
                }
            },
            Work::Branch(branch) => {
                match branch.arms.choose_mut(self.random).unwrap().choose_mut(self.random) {
                    Some(step) if self.random.random() => self.work(&mut step.work),
                    _ => branch.condition = Condition::Flag(self.buffer()),
                }
            }
        }
    }

    fn kernel(&mut self, call: &mut KernelCall) {
        let index = self.random.random_range(0..call.views.len());
        let sizes: Vec<_> =
            call.attrs.iter().filter_map(|(name, attr)| Some((name, attr.as_dim()?.clone()))).collect();
        match (self.random.random_range(0..12), &mut call.epilogue, sizes.choose(self.random)) {
            (0 | 1, ..) => self.sizes(&mut call.extents),
            (2, ..) => call.views.push(call.views[index].clone()),
            (3, ..) if index > 0 => drop(call.views.remove(index)),
            (4, ..) => call.scratch = Some(self.buffer()),
            (5, _, Some((name, size))) => call.attrs = call.attrs.clone().with(name, self.size(size)),
            (6 | 7, Some(epilogue), _) => self.body(epilogue),
            _ => self.view(&mut call.views[index]),
        }
    }

    fn body(&mut self, body: &mut Body) {
        let chosen = self.random.random_range(0..body.len() + 2 * body.stores.len());
        if let Some(store) = chosen.checked_sub(body.len()) {
            return self.view(&mut body.stores[store / 2].view);
        }
        let mut seen = 0..;
        let mutant = body.rebuild(|body, mut node| {
            if seen.next() == Some(chosen) {
                let earlier = NodeId::new(self.random.random_range(0..body.len().max(1)));
                match &mut node.inst {
                    _ if self.random.random_ratio(1, 5) => node.elem = self.elem(),
                    Inst::Load { gather: Some((index, _)), .. } if self.random.random_ratio(1, 3) => {
                        *index = earlier
                    }
                    Inst::Load { gather: Some((_, stride)), .. } if self.random.random() => {
                        *stride = self.size(stride)
                    }
                    Inst::Load { view, .. } => self.view(view),
                    Inst::Index(access) => self.sizes(&mut access.strides),
                    Inst::CheckIndex { size, .. } => *size = self.size(size),
                    Inst::Accumulator(side) => *side += 1,
                    Inst::Unary(_, x) | Inst::Binary(_, x, _) | Inst::Select(x, ..) | Inst::Reduce(_, x) => {
                        *x = earlier
                    }
                    inst => *inst = Inst::Accumulator(0),
                }
            }
            Some(body.add(node))
        });
        *body = mutant.unwrap();
    }
}
