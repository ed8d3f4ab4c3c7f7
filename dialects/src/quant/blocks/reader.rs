//! A block's integers as whole bytes, quickly enough for all the weights of a model.

use super::{BlockFormat, Field};

/// In most parts, this many neighbours lie at the same bits of neighbouring bytes.
const RUN: usize = 16;

pub struct BlockReader {
    format: &'static BlockFormat,
    values: FieldReader,
    multiples: Vec<FieldReader>,
}

struct FieldReader {
    runs: Vec<Move>,
    singles: Vec<Move>,
    flipped: u8,
}

/// The bits under `mask` of a byte go, rotated left by `turn`, into an integer. They stay within a byte, even in a word.
struct Move {
    from: usize,
    to: usize,
    mask: u8,
    turn: u32,
}

impl FieldReader {
    fn new(field: &Field, count: usize) -> FieldReader {
        let (mut runs, mut singles) = (Vec::new(), Vec::new());
        for (part, below) in field.stacked() {
            let step = |to: usize| {
                let (from, shift) = ((part.at)(to) / 8, (part.at)(to) % 8);
                let mask = u8::MAX >> (8 - part.width) << shift;
                Move { from, to, mask, turn: ((64 + below - shift) % 64) as u32 }
            };
            for first in (0..count).step_by(RUN) {
                let follows =
                    |next| first + next < count && (part.at)(first + next) == (part.at)(first) + 8 * next;
                match (0..RUN).all(follows) {
                    true => runs.push(step(first)),
                    false => singles.extend((first..count.min(first + RUN)).map(step)),
                }
            }
        }
        FieldReader { runs, singles, flipped: if field.is_twos_complement { field.bias } else { 0 } }
    }

    #[inline]
    fn read(&self, block: &[u8], integers: &mut [u8]) {
        for &Move { from, to, mask, turn } in &self.runs {
            let (source, target) =
                (block[from..from + RUN].as_chunks().0, integers[to..to + RUN].as_chunks_mut().0);
            let [flipped, mask] = [self.flipped, mask].map(|byte| u64::from_le_bytes([byte; 8]));
            for (source, target) in source.iter().zip(target) {
                let moved = ((u64::from_le_bytes(*source) ^ flipped) & mask).rotate_left(turn);
                *target = (u64::from_le_bytes(*target) | moved).to_le_bytes();
            }
        }
        for &Move { from, to, mask, turn } in &self.singles {
            integers[to] |= ((block[from] ^ self.flipped) & mask).rotate_left(turn);
        }
    }
}

impl BlockReader {
    pub fn new(format: &'static BlockFormat) -> BlockReader {
        let multiples = format.terms().filter_map(|term| term.multiples.as_ref());
        let multiples = multiples.map(|field| FieldReader::new(field, format.size / format.group)).collect();
        BlockReader { format, values: FieldReader::new(&format.values, format.size), multiples }
    }

    /// Adds the values of `block` to zeros, and the multiples of its scale and its floor, all with their biases still in
    /// them. Gives the bits of the two f16 steps.
    #[inline]
    pub fn read(&self, block: &[u8], values: &mut [u8], multiples: [&mut [u8]; 2]) -> [u16; 2] {
        self.values.read(block, values);
        self.multiples.iter().zip(multiples).for_each(|(field, to)| field.read(block, to));
        [Some(&self.format.scale), self.format.floor.as_ref()].map(|term| {
            term.map_or(0, |term| {
                u16::from_le_bytes([block[term.step], block[term.step + 1]])
                    ^ u16::from(term.is_negated) << 15
            })
        })
    }
}
