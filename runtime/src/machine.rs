//! What all the executables of one model share: the CPU, the threads, generated code and weights.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use eggfuse_dialects::loops::{Body, Buffers, Nest};
use eggfuse_ir::{Result, WeightRef, WeightSource};
use eggfuse_kernels::{Cpu, NumberType, OutOfMemory, Packer, Pool, Precision};

use crate::codegen::{Compiler, Kernel};
use crate::memory::out_of_memory;
use crate::packing::{MatrixLayout, Packed};
use crate::sync::lock;
use crate::weights::HeldWeights;

/// What runs the steps of a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    /// One scalar at a time, by each op's own meaning.
    Interpreter,
    /// The kernels, with the strip executor for loop bodies.
    Strips,
    /// The kernels, with machine code for loop bodies where the CPU allows it.
    Jit,
}

pub struct Machine {
    pub(crate) engine: Engine,
    pub(crate) cpu: Cpu,
    pub(crate) precision: Precision,
    /// Whether the activations that meet a matrix of blocks are rounded to 8 bits, as their formats intend.
    pub(crate) rounds_for_blocks: bool,
    pub pool: Arc<Pool>,
    /// For work within one of the pool's tasks.
    pub(crate) alone: Pool,
    pub(crate) held: HeldWeights,
    compiler: Mutex<Compiler>,
    packing: Mutex<Packing>,
}

struct Packing {
    packer: Packer,
    known: HashMap<MatrixKey, Packed>,
}

/// A matrix within a weight, so that it is packed once however many steps and executables use it.
type MatrixKey = (WeightRef, MatrixLayout);

impl Machine {
    /// The interpreter packs no weights, so `precision` does not affect it.
    /// Without one it is f32, but for products with blocks.
    pub fn new(engine: Engine, cpu: Cpu, precision: impl Into<Option<Precision>>, threads: usize) -> Machine {
        let chosen = precision.into();
        let precision = chosen.unwrap_or(Precision::F32);
        Machine {
            engine,
            cpu,
            precision,
            rounds_for_blocks: matches!(chosen, None | Some(Precision::Int8)),
            pool: Pool::new(if engine == Engine::Interpreter { 1 } else { threads }).into(),
            alone: Pool::new(1),
            held: HeldWeights::default(),
            compiler: Mutex::new(Compiler::new(cpu.isa, engine == Engine::Jit)),
            packing: Mutex::new(Packing { packer: Packer::new(precision), known: HashMap::new() }),
        }
    }

    pub fn cpu(&self) -> &Cpu {
        &self.cpu
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// The most operations in a second that its threads can do, as measured now.
    pub fn peak(&self, number_type: NumberType) -> f64 {
        number_type.peak(&self.cpu, &self.pool)
    }

    pub(crate) fn compile(&self, body: &Body, buffers: &Buffers) -> Kernel {
        lock(&self.compiler).compile(body, &|id| buffers[id].ty.elem())
    }

    pub(crate) fn compile_nest(&self, nest: &Nest, buffers: &Buffers) -> Kernel {
        lock(&self.compiler).compile_nest(nest, &|id| buffers[id].ty.elem())
    }

    /// A weight's bytes, which are read once and kept for as long as the machine is.
    pub fn hold(&self, weight: &WeightRef, source: &dyn WeightSource) -> Result<Bytes> {
        self.held.hold(weight, source, &self.pool)
    }

    /// Calls `work`, and meanwhile has a core that it leaves idle [hold](Machine::hold) some of `weights`. This only
    /// saves time: what is not read now, for whatever reason, is read when it is needed.
    pub fn hold_during<T>(
        &self,
        weights: &[WeightRef],
        source: &dyn WeightSource,
        work: impl FnOnce() -> T,
    ) -> T {
        let bytes = weights.iter().fold(0, |sum: usize, weight| sum.saturating_add(weight.length));
        if self.threads() == 1 || !(1 << 20..eggfuse_kernels::memory_bytes() / 4).contains(&bytes) {
            return work();
        }
        let read =
            || weights.iter().try_for_each(|weight| self.held.hold(weight, source, &self.alone).map(drop));
        std::thread::scope(|scope| {
            let _ = std::thread::Builder::new().name("eggfuse-reader".into()).spawn_scoped(scope, read);
            work()
        })
    }

    pub(crate) fn packed(&self, key: &MatrixKey) -> Option<Packed> {
        lock(&self.packing).known.get(key).cloned()
    }

    /// What `make` packs, unless that has been done under the same key.
    pub(crate) fn pack(
        &self,
        key: Option<MatrixKey>,
        make: impl FnOnce(&mut Packer) -> Result<Packed, OutOfMemory>,
    ) -> Result<Packed> {
        let mut packing = lock(&self.packing);
        if let Some(known) = key.as_ref().and_then(|key| packing.known.get(key)) {
            return Ok(known.clone());
        }
        let packed = make(&mut packing.packer).map_err(out_of_memory)?;
        packing.known.extend(key.map(|key| (key, packed.clone())));
        Ok(packed)
    }
}
