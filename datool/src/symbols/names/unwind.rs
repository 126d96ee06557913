//! Finds the frames of a user stack.
//!
//! Each step goes from a function to its caller: by the file's unwind table, or where there is none by
//! the language's runtime or the frame pointer. A stack is *whole* only if a table says that its last function has no caller, or
//! that is where a program or a goroutine begins. Any address that is not code ends it, and it then counts as cut short.
//!
//! Probes get in the way twice. A return probe replaces the return address, and a stepped instruction
//! runs as a copy in the kernel's probe page. The record has the originals of both. Jump probes run
//! copies too, whose originals are in a map.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    cursor::{ADDRESS_BITS, CALL_BYTES, Cursor, End, IS_ARM},
    languages::{Runtime, SourceFrame, Step},
    raw_stack::RawStack,
    space::{Code, Space},
    stubs::StubMap,
};
use crate::symbols::elf::{Elf, FileId, Frames, ReadWord, Rules, address_range};

const MAX_FRAMES: usize = 960;
const MAX_CACHED_RULES: usize = 100_000;
/// The dynamic linker's first instructions have no table.
const ENTRY_CODE_BYTES: u64 = 128;
/// Where Go's goroutines and threads begin, and where its scheduler leaves a goroutine behind.
const GO_ROOTS: [&str; 6] = [
    "runtime.goexit",
    "runtime.main",
    "runtime.mstart",
    "runtime.rt0_go",
    "runtime.mcall",
    "runtime.morestack",
];

pub(super) enum Found {
    /// An address inside the instruction that its function is at, so not a return address.
    Native(u64),
    Source(SourceFrame),
}

pub(super) struct Unwound {
    /// Leaf first.
    pub(super) frames: Vec<Found>,
    pub(super) end: End,
}

/// Whether the code is arm64's `mov x8, #139; svc #0`, which has no table.
fn is_signal_return(code: &Code, ip: u64) -> bool {
    const INSTRUCTIONS: [u8; 8] = [0x68, 0x11, 0x80, 0xd2, 0x01, 0x00, 0x00, 0xd4];
    let bytes =
        || code.in_file(ip).and_then(|(file, address)| file.read(address_range(address, 8)));
    IS_ARM && code.is_vdso() && bytes().is_some_and(|bytes| bytes == INSTRUCTIONS)
}

/// Code that is built without tables for exceptions may still have those for debuggers.
fn tables_of(file: &Elf, address: u64) -> &Frames {
    if file.frames().extent_of(address).is_some() { file.frames() } else { file.debug_frames() }
}

/// Whether it is where Go leaves a goroutine's stack for its thread's, to call C.
fn is_call_of_c(code: &Code, address: u64) -> bool {
    code.in_file(address).is_some_and(|(file, address)| {
        let function = || file.table().function_at(address);
        file.is_go && function().is_some_and(|it| it.name() == "runtime.asmcgocall")
    })
}

fn is_go_root(file: &Elf, address: u64) -> bool {
    file.is_go && file.table().function_at(address).is_some_and(|it| GO_ROOTS.contains(&it.name()))
}

#[derive(Default)]
pub(super) struct Unwinder {
    /// By the address in a file. `None` where it has no table.
    rules: FxHashMap<(FileId, u64), Option<Rules>>,
    pub(super) stubs: StubMap,
}

impl Unwinder {
    pub(super) fn unwind(
        &mut self,
        space: &Space,
        mut runtime: Option<&mut Runtime>,
        stack: &RawStack,
        read: ReadWord<'_>,
    ) -> Unwound {
        let mut cursor = Cursor { ip: stack.ip(), registers: stack.registers(), is_exact: true };
        let mut frames = Vec::new();
        if space.find(cursor.ip).is_some_and(Code::is_probe_page) {
            frames.push(Found::Native(cursor.ip));
            let Some(probed) = out_of_probe_page(&cursor, stack) else {
                return Unwound { frames, end: End::Cut };
            };
            cursor = probed;
        }
        let leaf = space.find(cursor.address()).and_then(|code| code.in_file(cursor.address()));
        let is_go = leaf.is_some_and(|(file, at)| file.is_go && self.rules_at(file, at).is_none());
        if is_go && !stack.frame_pointer_chain().is_empty() {
            return along_go_chain(space, stack, &cursor, frames);
        }
        // A frame of a runtime may stand for no function, so the steps are counted too.
        let mut steps = 0;
        let end = loop {
            let code = space.find(cursor.address());
            if code.is_some_and(|code| is_call_of_c(code, cursor.address())) {
                frames.push(Found::Native(cursor.address()));
                return along_go_returns(space, stack.go_callers().iter().copied(), frames);
            }
            let step = Step { cursor: &cursor, code, space, stack, read };
            steps += 1;
            match self.step(&step, runtime.as_deref_mut(), &mut frames) {
                Ok(_) if steps.max(frames.len()) >= MAX_FRAMES => break End::Cut,
                Ok(caller) => cursor = with_true_return(caller, space, stack),
                Err(end) => break end,
            }
        };
        Unwound { frames, end }
    }

    /// Where the thread would be without jump probes, and whether it is running a probe.
    fn out_of_stub(&self, cursor: &Cursor, read: ReadWord<'_>) -> Option<(Cursor, bool)> {
        let is_in_recorder = self.stubs.is_in_recorder(cursor.ip);
        let in_stub = if is_in_recorder { &cursor.frameless_caller(read)? } else { cursor };
        let place = self.stubs.place(in_stub.ip)?;
        let stack_pointer = in_stub.stack_pointer()?.wrapping_add(place.pushed_bytes.into());
        let original = Cursor { is_exact: true, ..in_stub.caller(place.original, stack_pointer) };
        Some((original, place.is_probe))
    }

    fn rules_at(&mut self, file: &Arc<Elf>, address: u64) -> Option<&Rules> {
        if self.rules.len() > MAX_CACHED_RULES {
            self.rules.clear();
        }
        self.rules
            .entry((file.id, address))
            .or_insert_with(|| tables_of(file, address).rules_at(address))
            .as_ref()
    }

    /// Adds the cursor's frame, and returns its caller.
    fn step(
        &mut self,
        step: &Step<'_>,
        runtime: Option<&mut Runtime>,
        frames: &mut Vec<Found>,
    ) -> Result<Cursor, End> {
        let Step { cursor, code, read, .. } = *step;
        let native = Found::Native(cursor.address());
        if code.is_some_and(|code| code.mapping.is_of_jump_probes()) {
            let original = self.out_of_stub(cursor, read);
            frames
                .extend(original.as_ref().is_none_or(|(_, is_probe)| *is_probe).then_some(native));
            return original.map(|(cursor, _)| cursor).ok_or(End::Cut);
        }
        if let Some(caller) = code.and_then(|code| self.step_by_file(code, cursor, read)) {
            frames.push(native);
            return caller;
        }
        if let Some(caller) = runtime.and_then(|runtime| runtime.step(step, frames)) {
            return caller;
        }
        code.ok_or(End::UnknownCode)?;
        frames.push(native);
        cursor.caller_by_frame_pointer(read).ok_or(End::Cut)
    }

    /// `None` if the code's file says nothing about the frame.
    fn step_by_file(
        &mut self,
        code: &Code,
        cursor: &Cursor,
        read: ReadWord<'_>,
    ) -> Option<Result<Cursor, End>> {
        if is_signal_return(code, cursor.ip) {
            return Some(cursor.interrupted(read).ok_or(End::Cut));
        }
        let (file, address) = code.in_file(cursor.address())?;
        if let Some(rules) = self.rules_at(file, address) {
            return Some(by_rules(rules, tables_of(file, address).bytes(), cursor, read));
        }
        let is_entry = address.wrapping_sub(file.entry_point) < ENTRY_CODE_BYTES;
        if (is_entry && !file.is_go) || is_go_root(file, address) {
            return Some(Err(End::Whole));
        }
        let is_frameless = cursor.is_exact && (file.is_stub(address) || (IS_ARM && code.is_vdso()));
        is_frameless.then(|| cursor.frameless_caller(read).ok_or(End::Cut))
    }
}

fn by_rules(
    rules: &Rules,
    table: &[u8],
    cursor: &Cursor,
    read: ReadWord<'_>,
) -> Result<Cursor, End> {
    if rules.is_outermost() {
        return Err(End::Whole);
    }
    let (ip, registers) =
        rules.apply(table, (cursor.ip, &cursor.registers), read).ok_or(End::Cut)?;
    let caller = Cursor { ip: ip & ADDRESS_BITS, registers, is_exact: rules.is_signal_frame };
    // A handler may run on a stack of its own, and only a leaf can do without any.
    let goes_up = match caller.stack_pointer().cmp(&cursor.stack_pointer()) {
        std::cmp::Ordering::Equal => cursor.is_exact,
        order => order.is_gt() || rules.is_signal_frame,
    };
    if goes_up { Ok(caller) } else { Err(End::Cut) }
}

fn with_true_return(mut caller: Cursor, space: &Space, stack: &RawStack) -> Cursor {
    // The probe page may be newer than what is known of the mappings.
    if space.find(caller.ip).is_none_or(Code::is_probe_page) {
        let mut replaced = stack.replaced_returns().iter();
        let own = replaced
            .find(|it| Some(it.position.wrapping_add(CALL_BYTES)) == caller.stack_pointer());
        caller.ip = own.map_or(caller.ip, |own| own.address & ADDRESS_BITS);
    }
    caller
}

/// Where a thread in the probe page would be without probes.
fn out_of_probe_page(cursor: &Cursor, stack: &RawStack) -> Option<Cursor> {
    const LONGEST_INSTRUCTION_BYTES: u64 = 15;
    /// The trampoline saves three registers.
    const TRAMPOLINE_FRAME_BYTES: u64 = 24;
    let [probed, copy] = stack.record.stepped;
    if let progress @ ..=LONGEST_INSTRUCTION_BYTES = cursor.ip.wrapping_sub(copy) {
        return Some(Cursor { ip: probed.wrapping_add(progress), ..*cursor });
    }
    let innermost = stack.replaced_returns().first()?;
    let stack_pointer = innermost.position.wrapping_add(CALL_BYTES);
    (stack_pointer.wrapping_sub(cursor.stack_pointer()?) <= TRAMPOLINE_FRAME_BYTES)
        .then(|| cursor.caller(innermost.address, stack_pointer))
}

/// Go has frame pointers and no table, and its chains lead from the scheduler's stack to a goroutine's.
fn along_go_chain(
    space: &Space,
    stack: &RawStack,
    leaf: &Cursor,
    mut frames: Vec<Found>,
) -> Unwound {
    let chain = stack.frame_pointer_chain();
    let in_go = |address| space.find(address)?.in_file(address).filter(|(file, _)| file.is_go);
    let is_frameless = in_go(leaf.address()).is_some_and(|(file, at)| file.is_frameless_go(at));
    let skipped = leaf.frameless_caller(&|address| stack.word_at(address)).map(|it| it.ip);
    // Code that has switched stacks finds no return address on the new one.
    let skipped =
        skipped.filter(|ip| is_frameless && chain.get(1) != Some(ip) && in_go(*ip).is_some());
    frames.push(Found::Native(leaf.address()));
    if in_go(leaf.address()).is_some_and(|(file, address)| is_go_root(file, address)) {
        return Unwound { frames, end: End::Whole };
    }
    along_go_returns(space, skipped.into_iter().chain(chain[1..].iter().copied()), frames)
}

/// Adds the frames with these return addresses.
fn along_go_returns(
    space: &Space,
    returns: impl Iterator<Item = u64>,
    mut frames: Vec<Found>,
) -> Unwound {
    for address in returns.map(|ip| ip.wrapping_sub(1)) {
        let Some(code) = space.find(address) else { return Unwound { frames, end: End::Cut } };
        frames.push(Found::Native(address));
        if code.in_file(address).is_some_and(|(file, address)| is_go_root(file, address)) {
            return Unwound { frames, end: End::Whole };
        }
    }
    Unwound { frames, end: End::Cut }
}
