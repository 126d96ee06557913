//! HotSpot, the JVM of OpenJDK, whose frames are in the copy of the stack.
//!
//! An interpreted frame has a frame pointer, and its method beside that. A compiled one has neither, so its `places`
//! in the `code_cache` tell its size and its `methods`. The JVM's own `structs` say where all of that is.

mod code_cache;
mod instructions;
mod methods;
mod places;
mod stream;
mod structs;
mod threads;

use std::ops::Range;

use gimli::X86_64;

pub(super) use self::structs::Describes;
use self::{
    code_cache::CodeCache,
    methods::Methods,
    places::{Kind, Place, Places},
    structs::Structs,
    threads::Threads,
};
use super::{
    Reader, SourceFrame, Step,
    detect::Unread,
    memory::{Memory, as_pointer},
};
use crate::{
    event::{Comm, Language},
    symbols::{
        elf::{Exports, ReadWord, Registers},
        names::{
            cursor::{Cursor, End},
            raw_stack::RawStack,
            unwind::Found,
        },
    },
};

const VERSIONS: [u64; 3] = [17, 21, 25];
pub(super) const READABLE: &str = "HotSpot 17, 21 and 25 for x86_64";

/// The slots of an interpreted frame, in words below its frame pointer.
const CALLERS_STACK_POINTER: u64 = 1;
/// It is zero unless the frame is calling a method.
const STACK_POINTER_AT_CALL: u64 = 2;
const METHOD: u64 = 3;
const BYTECODE_POINTER: u64 = 8;
const FIXED_SLOTS: u64 = 9;

/// No stub has a larger frame, and no call more arguments on the stack.
const NEAR_BYTES: u64 = 4096;

pub(super) fn is_in(exports: &Exports) -> bool {
    exports.contains_key("gHotSpotVMStructs")
}

pub(super) struct HotSpot {
    structs: Box<dyn Describes + Send>,
    major: u64,
    interpreter: Range<u64>,
    /// Where Java returns to the stub through which C++ has called it.
    return_to_native: u64,
    methods: Methods,
    places: Places,
    threads: Threads,
}

impl HotSpot {
    /// `None` while the JVM is starting.
    pub(super) fn new(
        exports: &Exports,
        base: u64,
        memory: &Memory,
    ) -> Result<Option<Self>, Unread> {
        let unread = |runtime: String| Unread { runtime, readable: READABLE };
        let Some(structs) = Structs::read(exports, base, memory) else { return Ok(None) };
        // Java 8 and 11 do not describe this list. It is checked before the version, since the JVM of Java 8 has a
        // numbering of its own, in which it is version 25.
        let Some(threads) = structs.address("ThreadsSMRSupport::_java_thread_list") else {
            return Err(unread("a JVM before Java 17".into()));
        };
        // The JVM has made all of its own code by the time that it starts its second thread.
        let count =
            || memory.number(memory.pointer(threads)? + structs.offset("ThreadsList::_length")?, 4);
        if count() < Some(2) {
            return Ok(None);
        }
        let major = structs.address("Abstract_VM_Version::_vm_major_version");
        let major = major.and_then(|address| memory.number(address, 4)).unwrap_or(0);
        if !VERSIONS.contains(&major) || !cfg!(target_arch = "x86_64") {
            return Err(unread(format!("the JVM of Java {major} for {}", std::env::consts::ARCH)));
        }
        let reader = Self::described_by(Box::new(structs), major, memory);
        reader
            .map(Some)
            .ok_or_else(|| unread(format!("an unusual build of the JVM of Java {major}")))
    }

    pub(super) fn described_by(
        structs: Box<dyn Describes + Send>,
        major: u64,
        memory: &Memory,
    ) -> Option<Self> {
        let queue = memory.pointer(structs.address("AbstractInterpreter::_code")?)?;
        let start = memory.pointer(queue + structs.offset("StubQueue::_stub_buffer")?)?;
        let length = memory.number(queue + structs.offset("StubQueue::_buffer_limit")?, 4)?;
        Some(Self {
            interpreter: start..start + length,
            return_to_native: memory
                .pointer(structs.address("StubRoutines::_call_stub_return_address")?)?,
            methods: Methods::new(&*structs, major)?,
            places: Places::new(&*structs, major, CodeCache::new(&*structs, memory)?)?,
            threads: Threads::default(),
            structs,
            major,
        })
    }

    fn is_return_site(&mut self, address: u64, memory: &Memory) -> bool {
        if self.interpreter.contains(&address) || address == self.return_to_native {
            return true;
        }
        let place = self.places.at(address, false, &mut self.methods, memory);
        place.is_some_and(|place| place.is_return_site)
    }

    /// The first of these that Java's code can return to.
    fn first_possible(
        &mut self,
        callers: impl IntoIterator<Item = Option<Cursor>>,
        memory: &Memory,
    ) -> Option<Cursor> {
        callers.into_iter().flatten().find(|caller| self.is_return_site(caller.ip, memory))
    }

    fn step_interpreted(
        &mut self,
        Step { cursor, read, .. }: &Step<'_>,
        memory: &Memory,
        frames: &mut Vec<Found>,
    ) -> Option<Cursor> {
        let frame = cursor.registers.get(Registers::FRAME_POINTER)?;
        let slot = |words: u64| read(frame.checked_sub(8 * words)?);
        let method = slot(METHOD).and_then(as_pointer).and_then(|it| self.methods.at(it, memory));
        if cursor.is_exact {
            // While a method begins or ends, the frame pointer is still that of a frame further out, or anything.
            let is_built = frame.checked_sub(cursor.stack_pointer()?) >= Some(8 * FIXED_SLOTS);
            if !is_built || slot(STACK_POINTER_AT_CALL) != Some(0) || method.is_none() {
                let is_building = frame.wrapping_sub(cursor.stack_pointer()?) < 8 * FIXED_SLOTS;
                let by_frame = cursor.caller_by_frame_pointer(read).filter(|_| is_building);
                let callers = callers_in_transition(cursor, by_frame, read);
                if let Some(caller) = self.first_possible(callers, memory) {
                    return Some(caller);
                }
            }
        }
        let method = method?;
        let live = cursor.registers.get(X86_64::R13).filter(|_| cursor.is_exact);
        let mut pointers = [live, slot(BYTECODE_POINTER)].into_iter().flatten();
        let pointer = pointers.find(|pointer| method.bytecode.contains(pointer));
        let index = pointer.map(|pointer| (pointer - method.bytecode.start) as u32);
        frames.extend(method.frame(index).map(Found::Source));
        // The interpreter has made room for its variables in its caller's frame.
        let caller = cursor.caller_by_frame_pointer(read)?;
        Some(caller.caller(caller.ip, slot(CALLERS_STACK_POINTER)?))
    }

    fn step_compiled(
        &mut self,
        Step { cursor, read, .. }: &Step<'_>,
        memory: &Memory,
        frames: &mut Vec<Found>,
    ) -> Option<Cursor> {
        let mut place = self.places.at(cursor.ip, cursor.is_exact, &mut self.methods, memory)?;
        if let Kind::Deoptimizer { address_at } = place.kind {
            let original = read(cursor.stack_pointer()?.checked_add(address_at)?)?;
            place = self.places.at(original, false, &mut self.methods, memory)?;
        }
        let Place { kind, frame_bytes, is_return_site, .. } = *place;
        // No call returns here, so other code has taken the place since.
        if kind == Kind::Method && !cursor.is_exact && !is_return_site {
            return None;
        }
        frames.extend(place.frames.iter().cloned().map(Found::Source));
        let by_size = |bytes| caller_by_size(cursor, bytes, read);
        let by_pointer =
            cursor.caller_by_frame_pointer(read).filter(|caller| is_near(cursor, caller));
        match (kind, cursor.is_exact) {
            (Kind::Method, false) => by_size(frame_bytes),
            (Kind::Method, true) => self.first_possible([frame_bytes, 8, 16].map(by_size), memory),
            (Kind::Adapter, true) => {
                let callers = callers_in_transition(cursor, None, read);
                self.first_possible(callers.into_iter().chain([by_size(8)]), memory)
            }
            (_, true) => self.first_possible(
                [by_size(8), by_size(frame_bytes), by_pointer, by_size(16)],
                memory,
            ),
            (_, false) => self.first_possible([by_size(frame_bytes), by_pointer], memory),
        }
    }
}

fn is_near(cursor: &Cursor, caller: &Cursor) -> bool {
    let both = cursor.stack_pointer().zip(caller.stack_pointer());
    both.is_some_and(|(own, callers)| own.abs_diff(callers) <= NEAR_BYTES)
}

/// The caller, if the frame takes this many bytes. Its top two words are the return address and the frame pointer.
fn caller_by_size(cursor: &Cursor, frame_bytes: u64, read: ReadWord<'_>) -> Option<Cursor> {
    let stack_pointer =
        cursor.stack_pointer()?.checked_add(frame_bytes).filter(|_| frame_bytes > 0)?;
    let mut caller = cursor.caller(read(stack_pointer.checked_sub(8)?)?, stack_pointer);
    if frame_bytes > 8 {
        caller.registers.set(Registers::FRAME_POINTER, read(stack_pointer.checked_sub(16)?));
    }
    Some(caller)
}

/// Where the caller may be while the interpreter builds a frame or leaves one. On the way in, `r13` has the caller's
/// stack pointer, and the return address moves between the stack and `rax`. On the way out, `rbx` has the stack
/// pointer, and the address moves to `r13`.
fn callers_in_transition(
    cursor: &Cursor,
    by_frame: Option<Cursor>,
    read: ReadWord<'_>,
) -> [Option<Cursor>; 6] {
    let register = |register| cursor.registers.get(register);
    let on_stack = |offset: u64| read(cursor.stack_pointer()?.checked_add(offset)?);
    let with = |from: &Cursor, address: Option<u64>, stack_pointer| {
        Some(from.caller(address?, register(stack_pointer)?))
            .filter(|caller| is_near(cursor, caller))
    };
    [
        by_frame.and_then(|caller| with(&caller, Some(caller.ip), X86_64::R13)),
        with(cursor, on_stack(0), X86_64::R13),
        with(cursor, register(X86_64::RAX), X86_64::R13),
        with(cursor, on_stack(8), X86_64::R13),
        with(cursor, register(X86_64::R13), X86_64::RBX),
        with(cursor, on_stack(0), X86_64::RBX),
    ]
}

impl Reader for HotSpot {
    fn step(
        &mut self,
        step: &Step<'_>,
        memory: &Memory,
        frames: &mut Vec<Found>,
    ) -> Option<Result<Cursor, End>> {
        let address = step.cursor.ip;
        let caller = if address == self.return_to_native {
            step.cursor.caller_by_frame_pointer(step.read)
        } else if self.interpreter.contains(&address) {
            self.step_interpreted(step, memory, frames)
        } else if self.places.cache.contains(address) {
            self.step_compiled(step, memory, frames)
        } else {
            return None;
        };
        if caller.is_none() {
            frames.push(Found::Source(SourceFrame::unnamed(Language::Java)));
        }
        Some(caller.ok_or(End::Cut))
    }

    fn thread_name(&mut self, stack: &RawStack, memory: &Memory) -> Option<String> {
        let owner = stack.record.owner;
        let thread = (owner.tid, Comm::new(&owner.comm), stack.record.thread_pointer);
        self.threads.longer_name(thread, &*self.structs, self.major, memory)
    }
}
