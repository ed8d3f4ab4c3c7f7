//! Register allocation for straight code.
//!
//! With no branches, every future use is known, so the value that gives up its register is the one needed
//! last. Constants and uniform values are loaded where they are first used, and never need spilling.

use smallvec::SmallVec;

use super::frame::MAX_SPILLS;
use super::inst::{Id, Inst, Kind};

/// A vector register's number.
pub(super) type Reg = usize;

pub(super) enum Action {
    /// `to` may be one of the operands, and means nothing if there is no result.
    Compute {
        kind: Kind,
        to: Reg,
        operands: SmallVec<[Reg; 4]>,
    },
    Spill {
        from: Reg,
        slot: usize,
    },
    Reload {
        to: Reg,
        slot: usize,
    },
}

const NEVER: usize = usize::MAX;

/// Drops what nothing uses, and places the rest in `registers`. `None` if the spills overflow the frame.
pub(super) fn allocate(insts: &[Inst], registers: &[Reg]) -> Option<Vec<Action>> {
    // Going backwards leaves each value's first use, and for each operand the use after it.
    let mut next_use = vec![NEVER; insts.len()];
    let mut live: Vec<(usize, SmallVec<[usize; 4]>)> = Vec::new();
    for (at, inst) in insts.iter().enumerate().rev() {
        if !inst.kind.has_result() || (next_use[at] != NEVER && !inst.kind.is_in_memory()) {
            live.push((at, inst.operands.iter().map(|&id| next_use[id as usize]).collect()));
            inst.operands.iter().for_each(|&id| next_use[id as usize] = at);
        }
    }
    let mut allocator = Allocator {
        insts,
        next_use,
        holders: registers.iter().map(|&reg| (reg, None)).collect(),
        spilled: vec![None; insts.len()],
        free_slots: (0..MAX_SPILLS).rev().collect(),
        actions: Vec::with_capacity(2 * live.len()),
    };
    for (at, later_uses) in live.iter().rev() {
        allocator.place(*at, later_uses)?;
    }
    Some(allocator.actions)
}

struct Allocator<'a> {
    insts: &'a [Inst],
    next_use: Vec<usize>,
    /// Each register, and the value in it.
    holders: Vec<(Reg, Option<Id>)>,
    spilled: Vec<Option<usize>>,
    free_slots: Vec<usize>,
    actions: Vec<Action>,
}

impl Allocator<'_> {
    fn place(&mut self, at: usize, later_uses: &[usize]) -> Option<()> {
        let Inst { kind, ref operands } = self.insts[at];
        // The operands are needed soonest, so fetching one never evicts another.
        let registers: SmallVec<[Reg; 4]> =
            operands.iter().map(|&id| self.fetch(id)).collect::<Option<_>>()?;
        // The result takes a dead operand's register, which suits instructions that overwrite an operand.
        let mut vacated = None;
        for (&id, &next) in operands.iter().zip(later_uses) {
            self.next_use[id as usize] = next;
            if let Some(holder) = self.holder_of(id).filter(|_| next == NEVER) {
                self.holders[holder].1 = None;
                self.free_slots.extend(self.spilled[id as usize].take());
                vacated = vacated.or(Some(holder));
            }
        }
        let to = if kind.has_result() { self.claim(at as Id, vacated)? } else { 0 };
        self.actions.push(Action::Compute { kind, to, operands: registers });
        Some(())
    }

    fn holder_of(&self, id: Id) -> Option<usize> {
        self.holders.iter().position(|&(_, held)| held == Some(id))
    }

    fn fetch(&mut self, id: Id) -> Option<Reg> {
        if let Some(holder) = self.holder_of(id) {
            return Some(self.holders[holder].0);
        }
        let to = self.claim(id, None)?;
        self.actions.push(match self.spilled[id as usize] {
            Some(slot) => Action::Reload { to, slot },
            None => Action::Compute { kind: self.insts[id as usize].kind, to, operands: SmallVec::new() },
        });
        Some(to)
    }

    /// Gives `id` a register: the `preferred` one, a free one, or the one whose value is needed last.
    fn claim(&mut self, id: Id, preferred: Option<usize>) -> Option<Reg> {
        let urgency =
            |&holder: &usize| self.holders[holder].1.map_or(NEVER, |held| self.next_use[held as usize]);
        let holder = preferred.or_else(|| (0..self.holders.len()).rev().max_by_key(urgency))?;
        let reg = self.holders[holder].0;
        if let Some(evicted) = self.holders[holder].1.replace(id).map(|evicted| evicted as usize)
            && self.spilled[evicted].is_none()
            && !self.insts[evicted].kind.is_in_memory()
        {
            let slot = *self.spilled[evicted].insert(self.free_slots.pop()?);
            self.actions.push(Action::Spill { from: reg, slot });
        }
        Some(reg)
    }
}
