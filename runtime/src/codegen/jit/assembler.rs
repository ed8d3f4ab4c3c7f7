//! Encodes instructions, and fixes what each register is for.

use eggfuse_kernels::Isa;
use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};

use super::allocate::Reg;
use super::lanes::Part;

// The arguments, which stay where they arrive. The code uses no register that it would have to preserve.
pub(super) const CURSORS: Register = Register::RDI;
pub(super) const ROWS_LEFT: Register = Register::RSI;
pub(super) const COLUMNS: Register = Register::RDX;
pub(super) const FRAME: Register = Register::RCX;
pub(super) const CONSTANTS: Register = Register::R8;
/// The first column of the current turn. RAX, R10 and R11 hold nothing for long.
pub(super) const COLUMN: Register = Register::R9;

/// The vector register that is never allocated. VEX instructions can name it.
pub(super) const SPARE: Reg = 15;
pub(super) const SPARE_MASK: Register = Register::K2;

/// AVX-512's mask for the lanes of a row's tail.
pub(super) fn tail_mask(part: Part) -> Register {
    if part == Part::High { Register::K3 } else { Register::K1 }
}

/// Encodes an instruction from its opcode and its operands.
macro_rules! asm {
    (@make $code:expr) => { Ok(iced_x86::Instruction::with($code)) };
    (@make $code:expr, $a:expr) => { iced_x86::Instruction::with1($code, $a) };
    (@make $code:expr, $a:expr, $b:expr) => { iced_x86::Instruction::with2($code, $a, $b) };
    (@make $code:expr, $a:expr, $b:expr, $c:expr) => { iced_x86::Instruction::with3($code, $a, $b, $c) };
    (@make $code:expr, $a:expr, $b:expr, $c:expr, $d:expr) => { iced_x86::Instruction::with4($code, $a, $b, $c, $d) };
    ($assembler:expr, $code:ident $(, $operand:expr)* $(; $mask:expr)?) => {
        asm!($assembler, (iced_x86::Code::$code) $(, $operand)* $(; $mask)?)
    };
    ($assembler:expr, ($code:expr) $(, $operand:expr)* $(; $mask:expr)?) => {{
        let instruction = asm!(@make $code $(, $operand)*);
        $(let instruction = instruction.map(|instruction| $mask.apply(instruction));)?
        $assembler.push(instruction)
    }};
}
pub(super) use asm;

/// Which lanes an AVX-512 instruction writes.
#[derive(Clone, Copy)]
pub(super) enum Masking {
    All,
    Only(Register),
    /// The others become zero.
    Zeroing(Register),
}

impl Masking {
    pub(super) fn apply(self, mut instruction: Instruction) -> Instruction {
        if let Masking::Only(mask) | Masking::Zeroing(mask) = self {
            instruction.set_op_mask(mask);
        }
        instruction.set_zeroing_masking(matches!(self, Masking::Zeroing(_)));
        instruction
    }
}

/// A jump whose target is not known yet: the position just after it.
#[must_use]
pub(super) struct Pending(usize);

pub(super) struct Assembler {
    pub isa: Isa,
    encoder: Encoder,
    length: usize,
    constants: Vec<u32>,
}

impl Assembler {
    pub(super) fn new(isa: Isa) -> Assembler {
        Assembler { isa, encoder: Encoder::new(64), length: 0, constants: Vec::new() }
    }

    /// The code, and the table that [`CONSTANTS`] must point to.
    pub(super) fn finish(mut self) -> (Vec<u8>, Vec<u32>) {
        (self.encoder.take_buffer(), self.constants)
    }

    pub(super) fn push(&mut self, instruction: Result<Instruction, IcedError>) {
        let encoded =
            instruction.and_then(|instruction| self.encoder.encode(&instruction, self.length as u64));
        self.length += encoded.expect("the operands suit the opcode");
    }

    pub(super) fn position(&self) -> usize {
        self.length
    }

    pub(super) fn jump_back(&mut self, jump: Code, position: usize) {
        self.push(Instruction::with_branch(jump, position as u64));
    }

    /// `jump` has a 32-bit displacement.
    pub(super) fn jump_ahead(&mut self, jump: Code) -> Pending {
        self.jump_back(jump, 0);
        Pending(self.length)
    }

    /// Makes a jump arrive here.
    pub(super) fn land(&mut self, Pending(end): Pending) {
        let mut bytes = self.encoder.take_buffer();
        bytes[end - 4..end].copy_from_slice(&((self.length - end) as u32).to_le_bytes());
        self.encoder.set_buffer(bytes);
    }

    /// Where `words` lie in the table: at a multiple of their size, so that they are in one cache line.
    pub(super) fn constants(&mut self, words: &[u32]) -> MemoryOperand {
        let (table, size) = (&mut self.constants, words.len());
        let index = table.chunks_exact(size).position(|known| known == words).map(|chunk| chunk * size);
        let index = index.unwrap_or_else(|| {
            table.resize(table.len().next_multiple_of(size), 0);
            table.extend(words);
            table.len() - size
        });
        at(CONSTANTS, 4 * index)
    }

    pub(super) fn is_avx512(&self) -> bool {
        self.isa == Isa::Avx512
    }

    /// The opcode for this instruction set.
    pub(super) fn pick(&self, avx2: Code, avx512: Code) -> Code {
        if self.is_avx512() { avx512 } else { avx2 }
    }

    pub(super) fn register_count(&self) -> usize {
        if self.is_avx512() { 32 } else { 16 }
    }

    /// The whole of a vector register.
    pub(super) fn full(&self, reg: Reg) -> Register {
        (if self.is_avx512() { Register::ZMM0 } else { Register::YMM0 }) + reg as u32
    }

    /// Its lower half.
    pub(super) fn half(&self, reg: Reg) -> Register {
        if self.is_avx512() { Register::YMM0 + reg as u32 } else { xmm(reg) }
    }
}

pub(super) fn xmm(reg: Reg) -> Register {
    Register::XMM0 + reg as u32
}

pub(super) fn at(base: Register, offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, offset as i64)
}

/// `base + scale index + offset`.
pub(super) fn indexed(base: Register, index: Register, scale: usize, offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_index_scale_displ_size(
        base,
        index,
        scale as u32,
        offset as i64,
        u32::from(offset != 0),
    )
}
