//! Generates the stubs: for each moved instruction its probes, and then a copy that works at its new place.
//!
//! A copy of a call pushes the original's return address and jumps, so the stack never holds an address
//! in a stub while the program's own code runs, and exceptions and stack walks work.

use datool_common::value;
use rustc_hash::FxHashMap;

use super::layout::{FRAME_BYTES, PROBE_AT, VALUE_AT};
use crate::symbols::{Detour, Form, JUMP_BYTES, JumpSet, Moved, Relative, StubPlace};

const JUMP: u8 = 0xe9;

/// The numbers that instructions give the registers, in the order of `pt_regs`.
const REGISTER_NUMBERS: [u8; 15] = [15, 14, 13, 12, 5, 3, 11, 10, 9, 8, 0, 1, 2, 6, 7];

/// Addresses in the target.
#[derive(Clone, Copy, Default)]
pub(super) struct Placement {
    pub(super) stubs: u64,
    pub(super) recorder: u64,
    /// What the target adds to the file's addresses.
    pub(super) bias: u64,
}

/// The stubs of one file. They have the same size wherever they are placed.
pub(super) struct Stubs {
    placement: Placement,
    pub(super) code: Vec<u8>,
    /// To be written over the program, each at its address.
    pub(super) jumps: Vec<(u64, [u8; JUMP_BYTES as usize])>,
    pub(super) places: Vec<StubPlace>,
    /// Whether every distance fits its four bytes.
    pub(super) is_in_reach: bool,
}

/// Code for this offset in the area, which is entered and returns.
pub(super) fn empty_function(offset: u64, recorder_offset: u64) -> Vec<u8> {
    const RETURN: u8 = 0xc3;
    let mut stubs = Stubs::empty(Placement { stubs: offset, ..Placement::default() });
    for probe in 0..super::OWN_PROBES {
        stubs.prepare_probe(0, probe, value::RESULT);
        stubs.with_distance(&[0xe8], recorder_offset);
        stubs.move_stack_pointer(FRAME_BYTES.cast_signed());
    }
    stubs.code.push(RETURN);
    stubs.code
}

impl Stubs {
    fn empty(placement: Placement) -> Self {
        let (code, jumps, places) = Default::default();
        Self { placement, code, jumps, places, is_in_reach: true }
    }

    /// The set's probes are numbered from `first_probe`.
    pub(super) fn of(set: &JumpSet, first_probe: u32, placement: Placement) -> Self {
        let mut stubs = Self::empty(placement);
        // The recorder may be too far away for a direct call.
        stubs.code.extend(placement.recorder.to_le_bytes());
        let entrances: Vec<(u64, u64)> =
            set.detours.iter().flat_map(|detour| stubs.add(detour, set, first_probe)).collect();
        stubs.add_jumps(&entrances);
        stubs
    }

    /// Makes the jumps from these originals to their copies.
    ///
    /// When any tracer's probe on the file goes, the kernel restores the file's byte wherever it finds a
    /// breakpoint's there. So a jump whose distance has that byte goes by way of a hop with a better one.
    fn add_jumps(&mut self, entrances: &[(u64, u64)]) {
        const BREAKPOINT: u8 = 0xcc;
        const HOP_BYTES: usize = 8;
        /// Each try changes the three low bytes of the distance.
        const STRIDE_BYTES: usize = 0x1_0108;
        let first_hop = self.code.len();
        let room_bytes = (entrances.len() * 2 * HOP_BYTES).max(4 << 16).next_power_of_two();
        self.code.resize(first_hop + room_bytes, 0);
        let mut hops =
            (0..room_bytes / HOP_BYTES).map(|it| first_hop + it * STRIDE_BYTES % room_bytes);
        for &(original, copy) in entrances {
            let after = original.wrapping_add(JUMP_BYTES);
            let mut distance = self.distance(after, copy);
            while distance.contains(&BREAKPOINT) {
                let Some(hop) = hops.next() else {
                    self.is_in_reach = false;
                    return;
                };
                let address = self.placement.stubs.wrapping_add(hop as u64);
                let [a, b, c, d] = self.distance(address.wrapping_add(JUMP_BYTES), copy);
                self.code[hop..][..JUMP_BYTES as usize].copy_from_slice(&[JUMP, a, b, c, d]);
                self.places.push(StubPlace { address, original, pushed_bytes: 0, is_probe: true });
                distance = self.distance(after, address);
            }
            let [a, b, c, d] = distance;
            self.jumps.push((original, [JUMP, a, b, c, d]));
        }
    }

    fn here(&self) -> u64 {
        self.placement.stubs.wrapping_add(self.code.len() as u64)
    }

    fn in_target(&self, address: u64) -> u64 {
        address.wrapping_add(self.placement.bias)
    }

    /// Returns the originals that need a jump, each with its copy.
    fn add(&mut self, Detour(moved): &Detour, set: &JumpSet, first_probe: u32) -> Vec<(u64, u64)> {
        let mut entrances = Vec::new();
        // The copies by the originals' addresses, and the ends of the jumps that wait for their targets.
        let (mut copies, mut jumps) = (FxHashMap::default(), Vec::new());
        for (index, instruction) in moved.iter().enumerate() {
            let original = self.in_target(instruction.address);
            copies.insert(instruction.address, self.here());
            entrances.extend(instruction.has_jump.then_some((original, self.here())));
            for &probe in &instruction.probes {
                let exit = set.probes[probe as usize].meaning.exit.as_ref();
                self.probe(
                    original,
                    first_probe + probe,
                    exit.map_or(value::RESULT, |it| it.wanted_value()),
                );
            }
            self.mark(original, 0, false);
            jumps.extend(self.copy(instruction).map(|target| (self.code.len(), target)));
            let goes_on = matches!(instruction.form, Form::Plain(_) | Form::Branch(..));
            if goes_on && moved.get(index + 1).is_none_or(|next| next.address != instruction.end())
            {
                self.mark(self.in_target(instruction.end()), 0, false);
                self.with_distance(&[JUMP], self.in_target(instruction.end()));
            }
        }
        for (end, target) in jumps {
            let target = copies.get(&target).copied().unwrap_or(self.in_target(target));
            let distance = self.distance(self.placement.stubs.wrapping_add(end as u64), target);
            self.code[end - 4..end].copy_from_slice(&distance);
        }
        entrances
    }

    /// If the copy ends with a distance that is yet to be filled in, returns the original's target.
    fn copy(&mut self, moved: &Moved) -> Option<u64> {
        match moved.form {
            Form::Plain(relative) | Form::Final(relative) => self.relocate(&moved.bytes, relative),
            Form::Jump(target) => {
                self.code.extend([JUMP, 0, 0, 0, 0]);
                return Some(target);
            }
            Form::Branch(target, condition) => {
                self.code.extend([0x0f, 0x80 | condition, 0, 0, 0, 0]);
                return Some(target);
            }
            Form::Call(target) => self.call(moved, JUMP_BYTES, |stubs| {
                stubs.with_distance(&[JUMP], stubs.in_target(target));
            }),
            Form::IndirectCall(relative) => {
                // `call` and `jmp` share their opcode, and differ in three bits of the byte after it.
                let mut jump = moved.bytes.clone();
                let operand = jump.iter_mut().skip_while(|byte| **byte != 0xff).nth(1);
                operand.into_iter().for_each(|byte| *byte = *byte & 0b1100_0111 | 4 << 3);
                self.call(moved, jump.len() as u64, |stubs| stubs.relocate(&jump, relative));
            }
        }
        None
    }

    fn call(&mut self, moved: &Moved, jump_bytes: u64, jump: impl FnOnce(&mut Self)) {
        const PUSH_FROM_MEMORY: [u8; 2] = [0xff, 0x35];
        self.code.extend(PUSH_FROM_MEMORY);
        self.code.extend((jump_bytes as u32).to_le_bytes());
        self.mark(self.in_target(moved.address), 8, false);
        jump(self);
        self.code.extend(self.in_target(moved.end()).to_le_bytes());
    }

    fn relocate(&mut self, bytes: &[u8], relative: Option<Relative>) {
        let start = self.code.len();
        self.code.extend(bytes);
        if let Some(Relative { offset, target }) = relative {
            let distance = self.distance(self.here(), self.in_target(target));
            self.code[start + usize::from(offset)..][..4].copy_from_slice(&distance);
        }
    }

    fn probe(&mut self, original: u64, number: u32, wanted_value: u16) {
        const CALL_THROUGH_MEMORY: [u8; 2] = [0xff, 0x15];
        self.prepare_probe(original, number, wanted_value);
        self.with_distance(&CALL_THROUGH_MEMORY, self.placement.stubs);
        self.move_stack_pointer(FRAME_BYTES.cast_signed());
    }

    /// Makes the recorder's frame. Nothing here changes a register or a flag for good.
    fn prepare_probe(&mut self, original: u64, number: u32, wanted_value: u16) {
        self.mark(original, 0, true);
        self.move_stack_pointer(-FRAME_BYTES.cast_signed());
        self.mark(original, FRAME_BYTES, true);
        match wanted_value {
            value::RESULT => self.store(0, VALUE_AT),
            value::FLAGS => {
                // pushfq; pop [rsp + VALUE_AT]
                self.code.push(0x9c);
                self.mark(original, FRAME_BYTES + 8, true);
                self.code.extend([0x8f, 0x44, 0x24, VALUE_AT]);
                self.mark(original, FRAME_BYTES, true);
            }
            jump => {
                let register = REGISTER_NUMBERS[usize::from(jump - value::JUMP_REGISTER)];
                // The sum is made in rax, or in rcx if the jump goes through rax. That is kept meanwhile.
                let spare = u8::from(register == 0);
                self.store(spare, PROBE_AT);
                // mov spare, -original; lea spare, [spare + register]
                self.code.extend([0x48, 0xb8 | spare]);
                self.code.extend(original.wrapping_neg().to_le_bytes());
                let index = (register & 7) << 3 | spare;
                self.code.extend([0x48 | (register >> 3) << 1, 0x8d, spare << 3 | 4, index]);
                self.store(spare, VALUE_AT);
                // mov spare, [rsp + PROBE_AT]
                self.code.extend([0x48, 0x8b, 0x44 | spare << 3, 0x24, PROBE_AT]);
            }
        }
        // mov dword [rsp + PROBE_AT], number
        self.code.extend([0xc7, 0x44, 0x24, PROBE_AT]);
        self.code.extend(number.to_le_bytes());
    }

    /// `mov [rsp + offset], register`, for one of the first eight.
    fn store(&mut self, register: u8, offset: u8) {
        self.code.extend([0x48, 0x89, 0x44 | register << 3, 0x24, offset]);
    }

    /// `lea rsp, [rsp + bytes]`, which leaves the flags alone.
    fn move_stack_pointer(&mut self, bytes: i32) {
        self.code.extend([0x48, 0x8d, 0xa4, 0x24]);
        self.code.extend(bytes.to_le_bytes());
    }

    /// An instruction that ends with its distance to `target`.
    fn with_distance(&mut self, opcode: &[u8], target: u64) {
        self.code.extend(opcode);
        let distance = self.distance(self.here().wrapping_add(4), target);
        self.code.extend(distance);
    }

    fn distance(&mut self, from: u64, to: u64) -> [u8; 4] {
        let distance = i32::try_from(to.wrapping_sub(from).cast_signed());
        self.is_in_reach &= distance.is_ok();
        distance.unwrap_or(0).to_le_bytes()
    }

    fn mark(&mut self, original: u64, pushed_bytes: u32, is_probe: bool) {
        self.places.push(StubPlace { address: self.here(), original, pushed_bytes, is_probe });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_jump_reaches_its_copy_and_has_no_byte_of_a_breakpoint() {
        const STUBS: u64 = 0x1000_0000;
        let mut stubs = Stubs::empty(Placement { stubs: STUBS, ..Placement::default() });
        // The distances pass through 0xffcc_0000 and the 64 KiB after it.
        let entrances =
            Vec::from_iter((0..20_000).map(|it| (STUBS + 0x32_0000 + it * 7, STUBS - 64)));
        stubs.add_jumps(&entrances);
        let target = |from: u64, jump: &[u8]| {
            (from + 5)
                .wrapping_add_signed(i32::from_le_bytes(jump[1..5].try_into().unwrap()).into())
        };
        assert!(stubs.is_in_reach && stubs.jumps.len() == entrances.len());
        for (original, jump) in &stubs.jumps {
            let first = target(*original, jump);
            let hop = first.checked_sub(STUBS).map(|at| target(first, &stubs.code[at as usize..]));
            assert!(!jump.contains(&0xcc) && hop.unwrap_or(first) == STUBS - 64);
        }
    }
}
