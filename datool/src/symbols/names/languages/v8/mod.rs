//! V8, the engine of Node, whose frames all have frame pointers.
//!
//! A frame of JavaScript has its closure in a fixed slot. That leads to one of the `functions`, and the frame's
//! address to one of the `places`, which adds the line and the inlined calls. The objects of the `heap` move, so a
//! name counts only if the kernel side has read it on the spot, or if two ways lead to it.

mod exits;
mod functions;
mod heap;
mod layout;
mod places;
mod positions;

use std::sync::Arc;

use datool_common::CLOSURE_BELOW_FRAME_BYTES;
use gimli::X86_64;

pub(super) use self::layout::{BYTECODE_SIZES, Layout, VERSION};
use self::{
    functions::{Function, Functions},
    heap::{Object, small_integer},
    places::{Place, Places},
};
use super::{Reader, SourceFrame, Step, memory::Memory};
use crate::{
    event::Language,
    symbols::{
        elf::{Exports, Registers},
        names::{
            cursor::{Cursor, End},
            unwind::Found,
        },
    },
};

/// The slots of a frame, in bytes below its frame pointer. In a frame that runs no JavaScript, the first has twice
/// the number of the frame's type.
const CONTEXT: u64 = 8;
const BYTECODE: u64 = 32;
const BYTECODE_OFFSET: u64 = 40;

pub(super) fn is_in(exports: &Exports) -> bool {
    exports.contains_key("v8dbg_SmiTag")
}

/// The function that a frame runs.
struct Running {
    shared: Object,
    function: Arc<Function>,
    /// Whether it was read as the stack was taken. If not, another closure may have taken the place of the frame's.
    is_certain: bool,
}

impl Running {
    fn has(&self, place: &Place) -> bool {
        match *place {
            Place::Baseline { bytecode, .. } => self.function.bytecode == Some(bytecode),
            Place::Optimised { shared, .. } => self.shared == shared,
            Place::RegularExpression | Place::Unknown => false,
        }
    }
}

pub(super) struct V8 {
    layout: Arc<Layout>,
    functions: Functions,
    places: Places,
}

impl V8 {
    pub(super) fn new(layout: Arc<Layout>) -> Self {
        let (functions, places) =
            (Functions::new(Arc::clone(&layout)), Places::new(Arc::clone(&layout)));
        Self { layout, functions, places }
    }

    fn running(&mut self, step: &Step<'_>, frame: u64, memory: &Memory) -> Option<Running> {
        let walked = &step.stack.heap.frames;
        let on_the_spot = walked.binary_search_by_key(&(frame as u32), |it| it.position).ok();
        let on_the_spot = on_the_spot.and_then(|index| Object::of(walked[index].function));
        let shared = on_the_spot.or_else(|| {
            let closure = Object::of((step.read)(frame.checked_sub(CLOSURE_BELOW_FRAME_BYTES)?)?)?;
            closure.field(self.layout.closure_shared, memory)
        })?;
        let function = self.functions.at(shared, memory)?;
        Some(Running { shared, function, is_certain: on_the_spot.is_some() })
    }

    /// Where a function is that has called code without a frame: its return address is at the top of the stack.
    fn place_of_call(
        &mut self,
        step: &Step<'_>,
        running: &Running,
        memory: &Memory,
    ) -> Option<Arc<Place>> {
        /// The callee may have saved a register or two.
        const WORDS: u64 = 3;
        let stack_pointer = step.cursor.stack_pointer()?;
        let words =
            (0..WORDS).filter_map(|index| (step.read)(stack_pointer.checked_add(8 * index)?));
        let addresses = words.filter_map(|word| word.checked_sub(1));
        let is_generated =
            |address: &u64| step.space.find(*address).is_some_and(|it| it.file.is_none());
        let mut places = addresses
            .filter(is_generated)
            .map(|it| self.places.at(it, &mut self.functions, memory));
        places.find(|place| running.has(place))
    }

    /// The offset into the bytecode, if the frame is the interpreter's and has the function's.
    fn interpreted_offset(&self, step: &Step<'_>, frame: u64, function: &Function) -> Option<u32> {
        let slot = |bytes: u64| (step.read)(frame.checked_sub(bytes)?);
        let is_own =
            |reference| function.bytecode.is_some_and(|it| Object::of(reference) == Some(it));
        slot(BYTECODE).filter(|reference| is_own(*reference))?;
        // The interpreter saves its offset only for calls.
        let registers = &step.cursor.registers;
        let is_live = step.cursor.is_exact && registers.get(X86_64::R12).is_some_and(is_own);
        let live =
            registers.get(X86_64::R9).filter(|_| is_live).and_then(|it| u32::try_from(it).ok());
        let saved = || u32::try_from(small_integer(slot(BYTECODE_OFFSET)?)?).ok();
        // V8 counts from its reference to the array, which is the array's address plus one. A function that has only
        // just been entered has an offset before its first instruction, which counts as that instruction.
        Some(live.or_else(saved)?.saturating_sub(self.layout.bytecode_start as u32 - 1))
    }

    /// Whether the frame's code is in V8's own file, and is not the interpreter.
    fn is_built_in(&self, step: &Step<'_>, frame: u64, memory: &Memory) -> bool {
        let slot = (step.read)(frame.wrapping_sub(BYTECODE)).and_then(Object::of);
        step.is_in_file()
            && !slot.is_some_and(|object| object.is(self.layout.types.bytecode, memory))
    }

    /// Innermost first.
    fn functions_in_frame(
        &mut self,
        step: &Step<'_>,
        frame: u64,
        place: Arc<Place>,
        memory: &Memory,
    ) -> Vec<SourceFrame> {
        let mark = |text| SourceFrame::mark(Language::JavaScript, text);
        let has_slots = step.cursor.stack_pointer() <= frame.checked_sub(CLOSURE_BELOW_FRAME_BYTES);
        let context = (step.read)(frame.wrapping_sub(CONTEXT)).unwrap_or(0);
        let is_of_script = has_slots && Object::of(context).is_some();
        let running = is_of_script.then(|| self.running(step, frame, memory)).flatten();
        let is_own = running.as_ref().is_some_and(|running| running.has(&place));
        let mut found = Vec::new();
        match &*place {
            Place::RegularExpression => return vec![mark("[regular expression]")],
            // The compiled function has not set up its frame yet, or has given it up. The frame is its caller's, which
            // is added below.
            Place::Optimised { frames, .. } if step.cursor.is_exact && !is_own => {
                found.extend(frames.last().cloned());
            }
            // The closure was read late and may have moved, but the code itself says which functions it runs.
            Place::Optimised { frames, .. }
                if !running.as_ref().is_some_and(|it| it.is_certain) =>
            {
                return frames.clone();
            }
            _ => {}
        }
        let Some(running) = running else {
            found.extend(is_of_script.then(|| SourceFrame::unnamed(Language::JavaScript)));
            found.extend(
                (context == 2 * self.layout.web_assembly_frame).then(|| mark("[WebAssembly]")),
            );
            return found;
        };
        let interpreted = self.interpreted_offset(step, frame, &running.function);
        let place = match (is_own, step.cursor.is_exact && interpreted.is_none()) {
            (true, _) => Some(place),
            (false, true) => self.place_of_call(step, &running, memory),
            (false, false) => None,
        };
        match place.as_deref() {
            Some(Place::Optimised { frames, .. }) => found.extend_from_slice(frames),
            Some(Place::Baseline { offset, .. }) => found.push(running.function.frame(*offset)),
            _ if running.is_certain || interpreted.is_some() => {
                found.push(running.function.frame(interpreted))
            }
            // The closures of V8's own functions are as old as the process, and hardly ever move.
            _ if running.function.is_built_in() && self.is_built_in(step, frame, memory) => {
                found.push(running.function.frame(None))
            }
            _ => found.push(SourceFrame::unnamed(Language::JavaScript)),
        }
        found
    }
}

impl Reader for V8 {
    fn step(
        &mut self,
        step: &Step<'_>,
        memory: &Memory,
        frames: &mut Vec<Found>,
    ) -> Option<Result<Cursor, End>> {
        // The code in V8's own file, such as its interpreter, has no objects.
        let place = match step.is_in_file() {
            true => Arc::new(Place::Unknown),
            false => self.places.at(step.cursor.address(), &mut self.functions, memory),
        };
        if step.code.is_none() && matches!(*place, Place::Unknown) {
            return None;
        }
        let frame = step.cursor.registers.get(Registers::FRAME_POINTER)?;
        let caller = step.cursor.caller_by_frame_pointer(step.read);
        // A piece of V8's own code, such as the look-up of a property, says what the function is doing.
        if step.is_in_file() && step.cursor.is_exact {
            frames.push(Found::Native(step.cursor.ip));
        }
        frames.extend(
            self.functions_in_frame(step, frame, place, memory).into_iter().map(Found::Source),
        );
        Some(caller.ok_or(End::Cut))
    }
}
