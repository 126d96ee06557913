//! Names the functions of Python, Java and JavaScript, by reading their runtimes from outside.
//!
//! Each runtime has a module that implements [`Reader`]. `detect` finds the runtime among a process's files. All
//! that a reader sees is the target's to change, so it goes through `memory`, which bounds it, and what it keeps is
//! in a `memo`, which checks it again.

mod cpython;
mod detect;
mod frame;
#[cfg(any(test, feature = "fuzzing"))]
pub(super) mod fuzzing;
mod hotspot;
mod memo;
mod memory;
mod v8;

use std::sync::Arc;

pub(crate) use self::detect::TellKernel;
use self::memory::Memory;
pub(super) use self::{
    detect::{Detector, Presence},
    frame::SourceFrame,
};
use super::{
    cursor::{Cursor, End},
    raw_stack::RawStack,
    space::{Code, Space},
    unwind::{Found, Unwound},
};
use crate::symbols::elf::{Elf, ReadWord};

/// Where the unwinding has come to a frame that no unwind table describes.
pub(super) struct Step<'a> {
    pub(super) cursor: &'a Cursor,
    /// `None` if the address is in no mapping that is known.
    pub(super) code: Option<&'a Code>,
    pub(super) space: &'a Space,
    pub(super) stack: &'a RawStack,
    pub(super) read: ReadWord<'a>,
}

impl Step<'_> {
    /// Whether the code is in a file, and so was not generated at run time.
    fn is_in_file(&self) -> bool {
        self.code.is_some_and(|code| code.file.is_some())
    }
}

/// Tells which of a stack's addresses are in the runtime's own file.
struct RuntimeFile<'a> {
    file: &'a Elf,
    space: &'a Space,
}

impl RuntimeFile<'_> {
    /// The frame's address as the file has it.
    fn address_of(&self, frame: &Found) -> Option<u64> {
        let Found::Native(address) = *frame else { return None };
        let (file, address) = self.space.find(address)?.in_file(address)?;
        (file.id == self.file.id).then_some(address)
    }
}

trait Reader: Send {
    /// For a runtime whose frames are on the stack. Adds the functions that run in the frame, innermost first, and
    /// returns its caller. `None` if the code is not the runtime's.
    fn step(
        &mut self,
        _step: &Step<'_>,
        _memory: &Memory,
        _frames: &mut Vec<Found>,
    ) -> Option<Result<Cursor, End>> {
        None
    }

    /// For a runtime whose frames are on the heap. Puts them among the native ones.
    fn merge(&mut self, _: &RawStack, _: &RuntimeFile<'_>, _: &Memory, _: &mut Unwound) {}

    /// The name of the stack's thread, if the kernel knows only a part of it and it has not been given yet.
    fn thread_name(&mut self, _stack: &RawStack, _memory: &Memory) -> Option<String> {
        None
    }
}

/// The runtime of one process.
pub(super) struct Runtime {
    reader: Box<dyn Reader>,
    memory: Memory,
    file: Arc<Elf>,
}

impl Runtime {
    /// Comes before all else that is asked about a stack.
    pub(super) fn begin_stack(&mut self, stack: &RawStack) {
        self.memory.begin_stack(stack.record.header.time_ns);
    }

    /// As [`Reader::step`].
    pub(super) fn step(
        &mut self,
        step: &Step<'_>,
        frames: &mut Vec<Found>,
    ) -> Option<Result<Cursor, End>> {
        let file = step.code.and_then(|code| code.file.as_ref());
        if file.is_some_and(|file| file.id != self.file.id) {
            return None;
        }
        self.reader.step(step, &self.memory, frames)
    }

    pub(super) fn thread_name(&mut self, stack: &RawStack) -> Option<String> {
        self.reader.thread_name(stack, &self.memory)
    }

    /// Makes one stack of the language's frames and the native ones.
    pub(super) fn finish_stack(&mut self, stack: &RawStack, space: &Space, unwound: &mut Unwound) {
        let file = RuntimeFile { file: &self.file, space };
        self.reader.merge(stack, &file, &self.memory, unwound);
        drop_plumbing(&mut unwound.frames, &file);
    }
}

/// Whether a runtime's function only carries out a call, or one instruction of the bytecode.
fn is_of_interpreter(function: &str) -> bool {
    const IN_CPYTHON: [&str; 9] = [
        "_TAIL_CALL_",
        "PyObject_Call",
        "PyObject_Vectorcall",
        "_PyObject_Call",
        "_PyObject_FastCall",
        "_PyObject_MakeTpCall",
        "_PyObject_Vectorcall",
        "cfunction_",
        "method_vectorcall",
    ];
    let in_v8 = function.strip_prefix("Builtins_");
    IN_CPYTHON.iter().any(|start| function.starts_with(start))
        || in_v8.is_some_and(|name| name.ends_with("Handler") || name.starts_with("Interpreter"))
}

/// Removes the runtime's native frames that would only split one call path into several.
///
/// Between two functions of the language, such frames carry out the call, in a way that changes as the code warms up.
/// So all of those go. The ones that the innermost function has called say what it is doing, such as parsing JSON. So
/// those stay, unless they have no name or belong to the interpreter itself.
fn drop_plumbing(frames: &mut Vec<Found>, runtime: &RuntimeFile<'_>) {
    let is_source = |frame: &Found| matches!(frame, Found::Source(_));
    let (Some(innermost), Some(outermost)) =
        (frames.iter().position(is_source), frames.iter().rposition(is_source))
    else {
        return;
    };
    let is_telling = |address: u64| {
        let function = runtime.file.table().function_at(address);
        function.is_some_and(|function| !is_of_interpreter(&function.symbol))
    };
    let is_kept = |(index, frame): &(usize, Found)| match runtime.address_of(frame) {
        Some(address) if *index < innermost => is_telling(address),
        Some(_) => *index > outermost,
        None => true,
    };
    *frames = frames.drain(..).enumerate().filter(is_kept).map(|(_, frame)| frame).collect();
}
