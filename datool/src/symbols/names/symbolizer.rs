//! Gives each stack its frames and their names, while the processes are still there to be asked.

use std::{fs::File, os::unix::fs::FileExt as _, path::Path, sync::Arc};

use rustc_hash::FxHashMap;

use super::{
    cursor::End,
    languages::{Presence, TellKernel},
    numbers::{Frame, Key, Numbers},
    perf_map::PerfMap,
    raw_stack::{Occasion, RawStack},
    sources::CodePlace,
    space::{self, Code, Space, Spaces, program_of},
    stubs::StubMap,
    unwind::{Found, Unwinder, Unwound},
    wait_object,
};
use crate::{
    event::{Comm, NO_OBJECT, Note, Sample, Symbol},
    symbols::{
        display_name,
        elf::{Elf, FileId, Inode, ReadWord, Registers},
        kernel::{KernelCode, KernelPlace},
    },
};

pub(crate) struct Named {
    pub(crate) stack: Sample,
    /// For a wait.
    pub(crate) object: u32,
}

pub(crate) struct Symbolizer {
    kernel: KernelCode,
    spaces: Spaces,
    unwinder: Unwinder,
    numbers: Numbers,
    /// The frames that have been met in files, and those of them that have not been taken yet.
    places: FxHashMap<(FileId, u64), Frame>,
    new_places: Vec<CodePlace>,
    /// Samples in a process that was gone before its mappings could be read.
    unknown_samples: u64,
    own_program: Option<Inode>,
}

impl Symbolizer {
    pub(crate) fn new() -> Self {
        let (unwinder, numbers, places, new_places, unknown_samples) = Default::default();
        let (kernel, spaces) = (KernelCode::read(), Spaces::new());
        let own_program = program_of("self");
        Self { kernel, spaces, unwinder, numbers, places, new_places, unknown_samples, own_program }
    }

    /// Has it read the mappings less often, as long as they stay the same.
    pub(crate) fn be_thrifty(&mut self) {
        self.spaces.is_thrifty = true;
    }

    pub(crate) fn see_through(&mut self, stubs: StubMap) {
        self.unwinder.stubs = stubs;
    }

    /// Without this, stacks have no frames of Python.
    pub(crate) fn walk_languages_through(&mut self, tell_kernel: TellKernel) {
        self.spaces.detector.tell_kernel = Some(tell_kernel);
    }

    /// For a process whose id now stands for other code.
    pub(crate) fn forget(&mut self, pid: u32) {
        self.spaces.forget(pid);
    }

    /// For a program that is new to the trace. Its process, or one forked from the same parent, may be
    /// gone when its first stack comes.
    pub(crate) fn note_program(&mut self, pid: u32) {
        self.spaces.note_program(pid);
    }

    /// Those that the stacks so far need.
    pub(crate) fn take_notes(&mut self) -> Vec<Note> {
        self.numbers.notes.append(&mut self.spaces.late_names.notes);
        self.numbers.notes.append(&mut self.spaces.detector.notes);
        std::mem::take(&mut self.numbers.notes)
    }

    /// Those whose source lines are yet to be found.
    pub(crate) fn take_new_places(&mut self) -> Vec<CodePlace> {
        std::mem::take(&mut self.new_places)
    }

    /// The names that perf maps have got since they were needed, and warnings of all that is lacking.
    pub(crate) fn finish(mut self) -> Vec<Note> {
        self.spaces.forget_those(|_, _| true);
        let replaced = "a library took the place of another, and up to a second of its samples may have the other's names";
        let gone = format!(
            "the code of {} samples was gone before it could be named",
            self.unknown_samples
        );
        let warnings = [
            self.spaces.has_replaced_code.then(|| replaced.into()),
            (self.unknown_samples > 0).then_some(gone),
            self.spaces.late_names.warning(),
        ];
        let warnings = warnings.into_iter().flatten().map(|text| Note::Warning { text });
        self.take_notes().into_iter().chain(warnings).collect()
    }

    pub(crate) fn name(&mut self, stack: &RawStack) -> Named {
        // A return address can be the first one after its function.
        let inside = |(index, address): (usize, &u64)| address.wrapping_sub(u64::from(index > 0));
        let addresses = stack.kernel().iter().enumerate().map(inside);
        let mut kernel = Vec::from_iter(addresses.map(|address| self.kernel.place_of(address)));
        if stack.occasion != Occasion::Sample {
            let ours = kernel.iter().rposition(|place| place.is_tracing).map_or(0, |last| last + 1);
            kernel.drain(..ours);
        }
        let names = Vec::from_iter(kernel.iter().map(|place| self.kernel.name_at(*place)));
        if stack.record.header.interrupt != 0 && !is_sending_packet(&names) {
            return Named { stack: Sample::NONE, object: NO_OBJECT };
        }
        let is_wait = matches!(stack.occasion, Occasion::Wait | Occasion::OngoingWait);
        let object = is_wait.then(|| wait_object::describe(stack, &names)).flatten();
        let object = object.map_or(NO_OBJECT, |object| self.numbers.object(object));

        let mut frames = Vec::from_iter(kernel.iter().map(|place| self.in_kernel(*place)));
        // Only the leaf's offset is of use in the kernel, and the others would keep stacks apart.
        frames.iter_mut().skip(1).for_each(|(_, offset_bytes)| *offset_bytes = 0);
        let (mut is_whole, kernel_frames) = (true, frames.len());
        if self.is_woken_by_datool(stack) {
            frames.push((self.nameless(Symbol::DATOOL.as_ref(), false), 0));
        } else if stack.has_user_space() {
            let Unwound { frames: found, end } = self.unwind(stack);
            frames.extend(found.iter().filter_map(|found| match found {
                Found::Native(address) => self.in_process(stack, *address),
                Found::Source(frame) => Some(self.numbers.source_frame(frame)),
            }));
            is_whole = end == End::Whole;
        }
        if frames.is_empty() || (stack.has_user_space() && frames.len() == kernel_frames) {
            self.unknown_samples +=
                u64::from(stack.occasion == Occasion::Sample && frames.is_empty());
            frames.push((self.nameless("[unknown]".as_ref(), false), 0));
        }
        Named { stack: self.numbers.stack(&frames, is_whole), object }
    }

    /// It holds a target's memory lock while it sets probes or reads mappings, and so wakes a thread now
    /// and then. Its own frames would tell the user nothing, and their tables take about 12 MB.
    fn is_woken_by_datool(&self, stack: &RawStack) -> bool {
        let (waker, waiter) = (stack.record.owner.pid, stack.record.header.pid);
        let [_, inode] = stack.record.layout;
        stack.occasion == Occasion::WakeUp
            && waker != waiter
            && self.own_program.is_some_and(|own| own.1 == inode && program_of(waker) == Some(own))
    }

    fn unwind(&mut self, stack: &RawStack) -> Unwound {
        let memory = (stack.occasion == Occasion::OngoingWait)
            .then(|| File::open(format!("/proc/{}/mem", stack.record.owner.tid)).ok())
            .flatten();
        let read = |address| match &memory {
            Some(memory) => word_in(memory, address),
            None => stack.word_at(address),
        };
        let known = self.spaces.of(stack, space::AT_LATEST_NS);
        let mut unwound = unwind_in(known, &mut self.unwinder, stack, &read);
        if unwound.end == End::UnknownCode {
            let patience_ns = if unwound.frames.is_empty() {
                space::AT_UNKNOWN_CODE_NS
            } else {
                known.patience_at_unknown_caller_ns()
            };
            unwound =
                unwind_in(self.spaces.of(stack, patience_ns), &mut self.unwinder, stack, &read);
        }
        if memory.is_some() && !is_still_there(stack) {
            unwound.frames.truncate(1);
            unwound.end = End::Cut;
        }
        let (owner, runtime) = (stack.record.owner, &mut self.spaces.of(stack, u64::MAX).runtime);
        if let Presence::Read(runtime) = runtime
            && let Some(name) = runtime.thread_name(stack)
        {
            self.numbers.name_thread(owner.tid, Comm::new(&owner.comm).text(), name);
        }
        unwound
    }

    fn nameless(&mut self, path: &Path, is_kernel: bool) -> u32 {
        self.numbers.symbol(Key::Nameless(path.into()), || {
            let name = path.to_string_lossy().into_owned();
            let module = if is_kernel { "kernel".into() } else { name.clone() };
            Symbol { name, module, is_kernel, ..Symbol::default() }
        })
    }

    fn in_kernel(&mut self, place: KernelPlace) -> Frame {
        let Some((start, name, module)) = self.kernel.function_at(place) else {
            return (self.nameless("[kernel]".as_ref(), true), 0);
        };
        let describe = || Symbol {
            name: display_name(name),
            module: module.into(),
            linker_name: Some(name.into()),
            is_kernel: true,
            ..Symbol::default()
        };
        (self.numbers.symbol(Key::Kernel(start), describe), place.offset_bytes)
    }

    fn in_process(&mut self, stack: &RawStack, address: u64) -> Option<Frame> {
        let (pid, space) = (stack.record.owner.pid, self.spaces.of(stack, u64::MAX));
        let code = space.find(address)?;
        if let Some((file, address)) = code.in_file(address) {
            return Some(*self.places.entry((file.id, address)).or_insert_with(|| {
                let (symbol, offset_bytes) =
                    in_file(&mut self.numbers, code, file, address, &space.program);
                let file = Arc::clone(file);
                self.new_places.push(CodePlace { file, address, symbol, offset_bytes });
                (symbol, offset_bytes)
            }));
        }
        let (path, start) = (code.mapping.path.clone(), code.mapping.addresses.start);
        if code.mapping.is_the_kernels() {
            return Some((self.nameless(&path, false), 0));
        }
        if code.mapping.is_of_jump_probes() {
            return Some((self.nameless("[jump probes]".as_ref(), false), 0));
        }
        let map = space.perf_map.get_or_insert_with(|| PerfMap::of_process(pid));
        if let Some(name) = map.name_at(address, stack.record.header.time_ns) {
            let describe = || Symbol { name: name.into(), ..Symbol::default() };
            return Some((self.numbers.symbol(Key::Generated(name.into()), describe), 0));
        }
        let symbol = self.numbers.symbol(Key::Unmapped { pid, start }, || {
            let name = path.file_name().filter(|_| path.is_absolute());
            let name = name.map_or("generated code".into(), |name| name.to_string_lossy());
            Symbol {
                name: format!("[{name}]"),
                module: path.to_string_lossy().into(),
                ..Symbol::default()
            }
        });
        let frame = (symbol, (address - start) as u32);
        map.name_later(address, frame);
        Some(frame)
    }
}

fn unwind_in(
    space: &mut Space,
    unwinder: &mut Unwinder,
    stack: &RawStack,
    read: ReadWord<'_>,
) -> Unwound {
    let mut presence = std::mem::take(&mut space.runtime);
    let unwound = if let Presence::Read(runtime) = &mut presence {
        runtime.begin_stack(stack);
        let mut unwound = unwinder.unwind(space, Some(runtime), stack, read);
        runtime.finish_stack(stack, space, &mut unwound);
        unwound
    } else {
        unwinder.unwind(space, None, stack, read)
    };
    space.runtime = presence;
    unwound
}

/// A function without a symbol is named by where it starts, if the unwind table knows that.
fn in_file(numbers: &mut Numbers, code: &Code, file: &Elf, address: u64, program: &Path) -> Frame {
    let (function, path) = (file.table().function_at(address), &code.mapping.path);
    let start = function.map(|function| function.address);
    let start = start.or_else(|| Some(file.frames().extent_of(address)?.start)).unwrap_or(address);
    let describe = || Symbol {
        name: function.map_or_else(|| format!("{}+{start:#x}", file.name), |it| it.name().into()),
        module: path.to_string_lossy().into(),
        is_kernel: false,
        is_program: path == program,
        linker_name: function.map(|function| function.symbol.clone()),
        local_number: function.and_then(|function| file.table().local_number(function)),
        language: None,
    };
    (numbers.symbol(Key::Function(file.id, start), describe), (address - start) as u32)
}

/// Whether the soft interrupt in this kernel stack runs because its thread has sent a packet.
fn is_sending_packet(names: &[&str]) -> bool {
    let has = |part: &str| names.iter().any(|name| name.contains(part));
    has("process_backlog") && (has("dev_queue_xmit") || has("finish_output")) && !has("irq_exit")
}

fn word_in(memory: &File, address: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    memory.read_exact_at(&mut bytes, address).ok().map(|()| u64::from_le_bytes(bytes))
}

/// Whether the thread waits where the record has it, so that its stack cannot have changed much.
fn is_still_there(stack: &RawStack) -> bool {
    let now = std::fs::read_to_string(format!("/proc/{}/syscall", stack.record.owner.tid));
    let stack_pointer = stack.registers().get(Registers::STACK_POINTER).unwrap_or(0);
    now.is_ok_and(|now| now.trim_end().ends_with(&format!("{stack_pointer:#x} {:#x}", stack.ip())))
}

#[cfg(test)]
mod tests {
    use datool_common::StackRecord;
    use zerocopy::FromZeros as _;

    use super::*;
    use crate::symbols::HeapFrames;

    /// The leaf's name for a stack that this process has while it wakes a thread of that one.
    fn name_of_waker(waiter: u32) -> String {
        let mut record = Box::new(StackRecord::new_zeroed());
        (record.header.pid, record.owner.pid) = (waiter, std::process::id());
        (record.address_space, record.layout[1]) = (1, program_of("self").unwrap().1);
        record.registers.fill(is_still_there as *const () as u64 + 1);
        let mut symbolizer = Symbolizer::new();
        symbolizer.name(&RawStack {
            occasion: Occasion::WakeUp,
            record,
            copy: Vec::new(),
            heap: HeapFrames::default(),
        });
        let Note::Symbol(leaf) = symbolizer.take_notes().remove(0) else { panic!("no symbol") };
        leaf.name
    }

    #[test]
    fn datools_frames_are_one_where_it_wakes_another_process() {
        assert_eq!(name_of_waker(1), "[datool]");
        assert!(name_of_waker(std::process::id()).ends_with("is_still_there"));
    }
}
