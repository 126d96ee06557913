//! Chooses the instructions that move.
//!
//! A moved line needs a jump if anything that has not moved leads to it. The jump's bytes must be those of
//! moved lines without jumps of their own, or free ones. Where a jump lacks room there are two remedies:
//! move the line that is in its way, or move all that leads to it, so that it is not needed. Either can
//! cause new jumps elsewhere, so this searches for the cheapest way to end up with room for all.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{
    Detour, Form, JUMP_BYTES, Moved,
    listing::{Line, Listing},
};
use crate::symbols::code::Refusal;

/// For each probe.
const MAX_TRIES: usize = 300;

/// The CPU mispredicts the return from a moved call, so it counts as this many instructions.
const CALL_COST: usize = 8;

const NO_ROOM: Refusal = "it has no room for a jump";

struct Layout<'a> {
    lines: &'a [Line],
    is_moved: Vec<bool>,
}

pub(super) fn detour(
    listing: &Listing,
    bytes: &[u8],
    probes: &[(u64, u32)],
) -> Result<Detour, Refusal> {
    let lines = &listing.lines;
    let mut layout = Layout { lines, is_moved: vec![false; lines.len()] };
    let mut numbers = vec![Vec::new(); lines.len()];
    for &(address, number) in probes {
        // A probe on padding is a marker in code that is reached in an unknown way.
        let index = listing.at(address).filter(|index| !lines[*index].is_free).ok_or(NO_ROOM)?;
        layout.move_line(index)?;
        numbers[index].push(number);
    }
    let start = lines.first().map_or(0, |line| line.addresses.start);
    let moved = |(index, probes): (usize, Vec<u32>)| {
        let Line { addresses, form, .. } = &lines[index];
        Some(Moved {
            address: addresses.start,
            form: form.filter(|_| layout.is_moved[index])?,
            bytes: bytes[(addresses.start - start) as usize..(addresses.end - start) as usize]
                .into(),
            has_jump: layout.needs_jump(index, &[]),
            probes,
        })
    };
    Ok(Detour(numbers.into_iter().enumerate().filter_map(moved).collect()))
}

/// `added` are the lines that would move besides those that have.
impl Layout<'_> {
    fn move_line(&mut self, index: usize) -> Result<(), Refusal> {
        let mut choices = BinaryHeap::from_iter(self.choice(&[], &[index]));
        for _ in 0..MAX_TRIES {
            let Some(Reverse((_, added))) = choices.pop() else { break };
            // Moving more never takes room from the jumps that are there.
            let mut jumps = added.iter().filter(|line| self.needs_jump(**line, &added));
            let Some((jump, obstacle)) =
                jumps.find_map(|it| Some((*it, self.obstacle(*it, &added)?)))
            else {
                added.iter().for_each(|line| self.is_moved[*line] = true);
                return Ok(());
            };
            for line in [obstacle, jump] {
                if let Some(Line { is_open: false, sources, .. }) = self.lines.get(line) {
                    choices.extend(self.choice(&added, &[&[line], &sources[..]].concat()));
                }
            }
        }
        Err(NO_ROOM)
    }

    /// `added` and `more`, with their cost. `None` if one of them cannot move.
    fn choice(&self, added: &[usize], more: &[usize]) -> Option<Reverse<(usize, Vec<usize>)>> {
        let mut all = added.to_vec();
        all.extend(more.iter().filter(|line| !self.is_moved[**line]));
        all.sort_unstable();
        all.dedup();
        let cost = |line: &usize| match self.lines[*line].form? {
            Form::Call(_) | Form::IndirectCall(_) => Some(CALL_COST),
            _ => Some(1),
        };
        Some(Reverse((all.iter().map(cost).sum::<Option<usize>>()?, all)))
    }

    fn moves(&self, line: usize, added: &[usize]) -> bool {
        self.is_moved[line] || added.contains(&line)
    }

    fn needs_jump(&self, line: usize, added: &[usize]) -> bool {
        let Line { is_open, sources, .. } = &self.lines[line];
        *is_open || sources.iter().any(|source| !self.moves(*source, added))
    }

    /// The first line that a jump here would cover and must not. It can be the one after the last.
    fn obstacle(&self, jump: usize, added: &[usize]) -> Option<usize> {
        let end = self.lines[jump].addresses.start + JUMP_BYTES;
        let is_spare = |line: usize| {
            line < self.lines.len()
                && (self.lines[line].is_free
                    || (self.moves(line, added) && !self.needs_jump(line, added)))
        };
        let mut covered = (jump + 1..).take_while(|line| self.lines[line - 1].addresses.end < end);
        covered.find(|line| !is_spare(*line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The addresses that move and those that get jumps, for a function at 0 that ends before `padding`.
    fn plan(code: &[u8], padding: usize, probes: &[u64]) -> Result<[Vec<u64>; 2], Refusal> {
        let bytes = [code, &vec![0x90; padding]].concat();
        let mut listing = Listing::decode(&bytes, &(0..code.len() as u64))?;
        listing.settle()?;
        let Detour(moved) =
            detour(&listing, &bytes, &Vec::from_iter(probes.iter().map(|at| (*at, 0))))?;
        let jumps = moved.iter().filter(|it| it.has_jump);
        Ok([moved.iter().map(|it| it.address).collect(), jumps.map(|it| it.address).collect()])
    }

    #[test]
    fn a_tiny_function_moves_whole_and_needs_padding() {
        let add_and_return = [0x8d, 0x47, 0x01, 0xc3];
        assert_eq!(plan(&add_and_return, 1, &[0, 3]), Ok([vec![0, 3], vec![0]]));
        assert_eq!(plan(&add_and_return, 0, &[0, 3]), Err(NO_ROOM));
    }

    #[test]
    fn a_jump_never_covers_a_return_address() {
        let call_pop_return = [0xe8, 0x50, 0, 0, 0, 0x5b, 0xc3];
        assert_eq!(plan(&call_pop_return, 3, &[6]), Ok([vec![5, 6], vec![5]]));
        assert_eq!(plan(&call_pop_return, 2, &[6]), Err(NO_ROOM));
    }

    #[test]
    fn a_branch_to_a_lone_return_moves_with_it() {
        // test edi, edi; je 9; mov eax, 1; ret
        let code = [0x85, 0xff, 0x74, 0x05, 0xb8, 1, 0, 0, 0, 0xc3];
        assert_eq!(plan(&code, 0, &[9]), Ok([vec![2, 4, 9], vec![2]]));
        assert_eq!(plan(&code, 4, &[9]), Ok([vec![9], vec![9]]));
    }

    #[test]
    fn a_case_that_no_table_names_stops_all_jumps() {
        // jmp rax; xor eax, eax; ret
        let refusal = plan(&[0xff, 0xe0, 0x31, 0xc0, 0xc3], 9, &[4]);
        assert_eq!(refusal, Err("it has a jump table that cannot be read"));
    }
}
