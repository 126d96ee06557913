//! What must be read of a language runtime's heap at the very moment of a stack, since it is gone or has moved by
//! the time that user space sees the stack.
//!
//! The walks are here because both sides make them: the kernel for a running thread, and user space for one that
//! is still asleep when the trace ends. They read through a function that gives zero where it fails.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::Header;

/// The most frames that one walk reads, from the leaf up.
pub const MAX_HEAP_FRAMES: usize = 256;
/// A thread's state is looked for among so many of its process's, newest first.
pub const MAX_PYTHON_THREADS: usize = 1024;
/// How many programs can have a [`LanguageRow`] at once. A fork shares its parent's.
pub const MAX_LANGUAGE_ROWS: u32 = 4096;

/// One frame of Python or JavaScript.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct HeapFrame {
    /// The address of Python's code object, or of what all closures of a JavaScript function share.
    pub function: u64,
    /// Tells a code object from others that had its address before, or get it later.
    pub fingerprint: u64,
    /// The lower half of Python's instruction pointer, or of JavaScript's frame pointer.
    pub position: u32,
    /// The byte at [`PythonOffsets::frame_owner`].
    pub owner: u32,
}

/// It comes just before its [`StackRecord`](crate::StackRecord), in the same ring.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct FramesRecord {
    pub header: Header,
    /// How many of the frames are filled in.
    pub count: u32,
    /// Whether any thread of Python's interpreter is in a garbage collection.
    pub is_collecting: u32,
    /// Leaf first.
    pub frames: [HeapFrame; MAX_HEAP_FRAMES],
}

/// Says how to walk a program. It is found by [`StackRecord::layout`](crate::StackRecord::layout).
#[derive(Clone, Copy, Default, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct LanguageRow {
    /// The address of the pointer to Python's first interpreter; zero for JavaScript.
    pub interpreters: u64,
    pub python: PythonOffsets,
    /// Where a JavaScript closure points to what it shares with others.
    pub closure_shared: u32,
}

/// Byte offsets in CPython's structures.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, Immutable, IntoBytes)]
#[repr(C)]
pub struct PythonOffsets {
    pub interpreter_next: u32,
    pub interpreter_threads: u32,
    pub interpreter_collecting: u32,
    pub thread_next: u32,
    pub thread_interpreter: u32,
    pub thread_id: u32,
    pub thread_frame: u32,
    /// Non-zero if that field leads to a record on the C stack, which has the frame at the next offset.
    pub has_c_frames: u32,
    pub c_frame_frame: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    pub frame_instruction: u32,
    /// Of the byte that tells where C has entered the evaluation loop.
    pub frame_owner: u32,
    pub code_file: u32,
    pub code_name: u32,
    pub code_first_line: u32,
    pub string_hash: u32,
}

/// Reads a word of the target, or gives zero.
pub trait ReadTarget: Copy {
    fn word(self, address: u64) -> u64;

    #[inline(always)]
    fn field(self, base: u64, offset: u32) -> u64 {
        self.word(base.wrapping_add(offset.into()))
    }
}

impl PythonOffsets {
    #[inline(always)]
    fn innermost_frame(&self, thread: u64, target: impl ReadTarget) -> u64 {
        let frame = target.field(thread, self.thread_frame);
        if self.has_c_frames == 0 { frame } else { target.field(frame, self.c_frame_frame) }
    }

    /// Whether this is the state in which the thread with that thread pointer runs Python. A thread has one for each
    /// interpreter that it has entered.
    #[inline(always)]
    pub fn is_active(&self, thread: u64, thread_pointer: u64, target: impl ReadTarget) -> bool {
        /// Python's id of a thread is the address of the C library's record of it. That is the thread pointer on
        /// x86-64, and lies just below it on arm64.
        const RECORD_BYTES: u64 = 4096;
        thread_pointer.wrapping_sub(target.field(thread, self.thread_id)) < RECORD_BYTES
            && self.innermost_frame(thread, target) != 0
    }

    /// The state for which [`Self::is_active`] holds.
    #[inline(always)]
    pub fn find_thread(
        &self,
        interpreters: u64,
        thread_pointer: u64,
        target: impl ReadTarget,
    ) -> Option<u64> {
        let (mut interpreter, mut thread) = (target.word(interpreters), 0);
        for _ in 0..MAX_PYTHON_THREADS {
            if thread == 0 {
                if interpreter == 0 {
                    break;
                }
                thread = target.field(interpreter, self.interpreter_threads);
                interpreter = target.field(interpreter, self.interpreter_next);
            }
            if self.is_active(thread, thread_pointer, target) {
                return Some(thread);
            }
            thread = target.field(thread, self.thread_next);
        }
        None
    }

    #[inline(always)]
    pub fn fingerprint(&self, code: u64, target: impl ReadTarget) -> u64 {
        let name_hash = target.field(target.field(code, self.code_name), self.string_hash);
        name_hash
            ^ target.field(code, self.code_file)
            ^ target.field(code, self.code_first_line) << 32
    }

    /// Fills in all of the record but its header.
    #[inline(always)]
    pub fn walk(&self, thread: u64, record: &mut FramesRecord, target: impl ReadTarget) {
        let interpreter = target.field(thread, self.thread_interpreter);
        record.is_collecting = target.field(interpreter, self.interpreter_collecting) as u32;
        record.count = 0;
        let mut frame = self.innermost_frame(thread, target);
        for slot in &mut record.frames {
            if frame == 0 {
                break;
            }
            // Newer versions keep flags in the lowest bits of the pointer.
            slot.function = target.field(frame, self.frame_code) & !7;
            slot.fingerprint = self.fingerprint(slot.function, target);
            slot.position = target.field(frame, self.frame_instruction) as u32;
            slot.owner = u32::from(target.field(frame, self.frame_owner) as u8);
            record.count += 1;
            frame = target.field(frame, self.frame_previous);
        }
    }
}

/// How far below its frame pointer a frame of V8 has its closure.
pub const CLOSURE_BELOW_FRAME_BYTES: u64 = 16;

/// V8 keeps frame pointers, but the C library that it calls may have put the register to another use. It has then
/// saved it near the top of the stack. A wrong guess only finds no frames, as user space looks them up by address.
#[inline(always)]
fn innermost_frame_pointer([stack_pointer, register]: [u64; 2], target: impl ReadTarget) -> u64 {
    const SEARCHED_WORDS: u64 = 64;
    const NEAR_BYTES: u64 = 16 << 10;
    let is_just_above = |frame: u64, below: u64| frame.wrapping_sub(below) < NEAR_BYTES;
    let mut frame = register;
    for index in 0..SEARCHED_WORDS {
        if is_just_above(frame, stack_pointer) {
            let caller = target.word(frame);
            if is_just_above(caller, frame.wrapping_add(8))
                && is_just_above(target.word(caller), caller.wrapping_add(8))
            {
                return frame;
            }
        }
        frame = target.word(stack_pointer.wrapping_add(8 * index));
    }
    register
}

/// Fills in all of the record but its header, along the frame pointers. A closure is young, and so moves within
/// milliseconds, but what it shares with others stays put.
#[inline(always)]
pub fn walk_javascript(
    closure_shared: u32,
    stack_and_frame_pointer: [u64; 2],
    record: &mut FramesRecord,
    target: impl ReadTarget,
) {
    (record.count, record.is_collecting) = (0, 0);
    let mut frame = innermost_frame_pointer(stack_and_frame_pointer, target);
    for slot in &mut record.frames {
        // V8 adds one to the address of each object.
        let closure = target.word(frame.wrapping_sub(CLOSURE_BELOW_FRAME_BYTES)).wrapping_sub(1);
        slot.function = if closure & 7 == 0 { target.field(closure, closure_shared) } else { 0 };
        slot.position = frame as u32;
        record.count += 1;
        let caller = target.word(frame);
        if caller <= frame {
            break;
        }
        frame = caller;
    }
}
