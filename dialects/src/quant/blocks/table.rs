//! The formats in which ggml stores weights: blocks of small integers that carry their own scales.

/// A block stands for `scale (value - bias) + floor` at each of its `size` places.
#[derive(Debug)]
pub struct BlockFormat {
    pub name: &'static str,
    pub size: usize,
    pub bytes: usize,
    /// How many neighbours share a scale and a floor.
    pub group: usize,
    pub values: Field,
    pub scale: Term,
    pub floor: Option<Term>,
}

/// A list of integers, each of which stands for itself less `bias`.
#[derive(Debug)]
pub struct Field {
    /// From the lowest bits up.
    pub parts: &'static [Bits],
    pub bias: u8,
    /// Two's complement is the biased form with its top bit flipped.
    pub is_twos_complement: bool,
}

#[derive(Debug)]
pub struct Bits {
    pub width: usize,
    /// The lowest of them for each integer, counted in bits from the start of the block. They lie in one byte.
    pub at: fn(usize) -> usize,
}

/// A number for each group: the block's one f16 `step`, times the group's multiple if there are any.
#[derive(Debug)]
pub struct Term {
    /// In bytes.
    pub step: usize,
    pub multiples: Option<Field>,
    pub is_negated: bool,
}

/// Where integer `index` lies, if from byte `start` on each `run` bytes are filled from their lowest bits up.
const fn dealt(start: usize, width: usize, run: usize, index: usize) -> usize {
    let (turn, turns) = (index / run, 8 / width);
    8 * (start + turn / turns * run + index % run) + turn % turns * width
}

macro_rules! dealt {
    ($width:literal from $start:literal by $run:literal) => {
        Bits { width: $width, at: |index| dealt($start, $width, $run, index) }
    };
}

const fn biased(bias: u8, parts: &'static [Bits]) -> Field {
    Field { parts, bias, is_twos_complement: false }
}

const fn signed(parts: &'static [Bits]) -> Field {
    Field { parts, bias: 128, is_twos_complement: true }
}

const fn plus(step: usize, multiples: Option<Field>) -> Term {
    Term { step, multiples, is_negated: false }
}

const fn minus(step: usize, multiples: Field) -> Option<Term> {
    Some(Term { step, multiples: Some(multiples), is_negated: true })
}

/// Eight scales and eight floors of six bits, in twelve bytes. The last four of each take the bits that the first leave.
const SIX_BIT_SCALES: Field = biased(
    0,
    &[
        Bits { width: 4, at: |index| 8 * if index < 4 { 4 + index } else { 8 + index } },
        Bits { width: 2, at: |index| if index < 4 { 8 * (4 + index) + 4 } else { 8 * index + 6 } },
    ],
);
const SIX_BIT_FLOORS: Field = biased(
    0,
    &[
        Bits { width: 4, at: |index| 8 * (8 + index) + if index < 4 { 0 } else { 4 } },
        Bits { width: 2, at: |index| if index < 4 { 8 * (8 + index) + 4 } else { 8 * (4 + index) + 6 } },
    ],
);

const fn short(name: &'static str, bytes: usize, values: Field, floor: Option<Term>) -> BlockFormat {
    BlockFormat { name, size: 32, bytes, group: 32, values, scale: plus(0, None), floor }
}

#[rustfmt::skip]
pub static BLOCK_FORMATS: [BlockFormat; 10] = [
    short("q4_0", 18, biased(8, &[dealt!(4 from 2 by 16)]), None),
    short("q4_1", 20, biased(0, &[dealt!(4 from 4 by 16)]), Some(plus(2, None))),
    short("q5_0", 22, biased(16, &[dealt!(4 from 6 by 16), dealt!(1 from 2 by 1)]), None),
    short("q5_1", 24, biased(0, &[dealt!(4 from 8 by 16), dealt!(1 from 4 by 1)]), Some(plus(2, None))),
    short("q8_0", 34, signed(&[dealt!(8 from 2 by 32)]), None),
    BlockFormat {
        name: "q2_k", size: 256, bytes: 84, group: 16,
        values: biased(0, &[dealt!(2 from 16 by 32)]),
        scale: plus(80, Some(biased(0, &[Bits { width: 4, at: |index| 8 * index }]))),
        floor: minus(82, biased(0, &[Bits { width: 4, at: |index| 8 * index + 4 }])),
    },
    BlockFormat {
        name: "q3_k", size: 256, bytes: 110, group: 16,
        values: biased(4, &[dealt!(2 from 32 by 32), dealt!(1 from 0 by 32)]),
        scale: plus(108, Some(biased(32, &[dealt!(4 from 96 by 8), dealt!(2 from 104 by 4)]))),
        floor: None,
    },
    BlockFormat {
        name: "q4_k", size: 256, bytes: 144, group: 32,
        values: biased(0, &[dealt!(4 from 16 by 32)]),
        scale: plus(0, Some(SIX_BIT_SCALES)),
        floor: minus(2, SIX_BIT_FLOORS),
    },
    BlockFormat {
        name: "q5_k", size: 256, bytes: 176, group: 32,
        values: biased(0, &[dealt!(4 from 48 by 32), dealt!(1 from 16 by 32)]),
        scale: plus(0, Some(SIX_BIT_SCALES)),
        floor: minus(2, SIX_BIT_FLOORS),
    },
    BlockFormat {
        name: "q6_k", size: 256, bytes: 210, group: 16,
        values: biased(32, &[dealt!(4 from 0 by 64), dealt!(2 from 128 by 32)]),
        scale: plus(208, Some(signed(&[dealt!(8 from 192 by 16)]))),
        floor: None,
    },
];

impl Field {
    pub fn width(&self) -> usize {
        self.parts.iter().map(|part| part.width).sum()
    }

    /// Each part, with the number of bits below it.
    pub(super) fn stacked(&self) -> impl Iterator<Item = (&Bits, usize)> {
        self.parts.iter().scan(0, |below, part| Some((part, std::mem::replace(below, *below + part.width))))
    }
}

impl BlockFormat {
    pub fn named(name: &str) -> Option<&'static BlockFormat> {
        BLOCK_FORMATS.iter().find(|format| format.name == name)
    }

    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        [&self.scale].into_iter().chain(&self.floor)
    }
}
