//! Names the addresses in sampled stacks, while the processes are still there to be asked.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustc_hash::FxHashMap;

use crate::{
    event::{Note, Sample, Symbol},
    symbols::{
        elf::{Elf, FileId},
        kernel::KernelCode,
        process::{
            files::Files,
            mappings::{self, Mapping, strip_deleted},
        },
    },
};

/// Mappings are read again at an unknown address, but not at once: that holds up page faults.
const SOONEST_READ_NS: u64 = 1_000_000;

/// And in any case after this long, since a library can take the place of another.
const LATEST_READ_NS: u64 = 1_000_000_000;

/// Where the kernel keeps a process's trampolines and displaced instructions.
const PROBE_PAGE: &str = "[uprobes]";

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    /// With the function's address.
    Function(FileId, u64),
    Kernel(u64),
    /// All the code without a name in a file, or in mappings of one name.
    Nameless(PathBuf),
}

#[derive(Default)]
struct Space {
    read_ns: u64,
    program: PathBuf,
    mappings: Vec<(Mapping, Option<Arc<Elf>>)>,
}

impl Space {
    fn find(&self, address: u64) -> Option<&(Mapping, Option<Arc<Elf>>)> {
        let index = self.mappings.partition_point(|(mapping, _)| mapping.addresses.end <= address);
        self.mappings.get(index).filter(|(mapping, _)| mapping.addresses.contains(&address))
    }
}

/// Numbers each symbol and each stack when it is first met.
#[derive(Default)]
struct Numbers {
    symbols: FxHashMap<Key, u32>,
    stacks: FxHashMap<Vec<u32>, u32>,
    notes: Vec<Note>,
}

impl Numbers {
    fn symbol(&mut self, key: Key, describe: impl FnOnce() -> Symbol) -> u32 {
        let next = self.symbols.len() as u32;
        *self.symbols.entry(key).or_insert_with(|| {
            self.notes.push(Note::Symbol(describe()));
            next
        })
    }

    fn nameless(&mut self, path: &Path, like: Symbol) -> u32 {
        self.symbol(Key::Nameless(path.into()), || {
            let name = match path.file_name().map(|name| name.to_string_lossy()) {
                Some(name) if path.is_absolute() => format!("[{name}]"),
                Some(name) => name.into(),
                None => "[generated code]".into(),
            };
            Symbol {
                name,
                module: if like.is_kernel {
                    "kernel".into()
                } else {
                    path.to_string_lossy().into()
                },
                ..like
            }
        })
    }
}

/// Where a thread was at one moment. Both stacks are leaf first.
pub(crate) struct RawStack {
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    pub(crate) time_ns: u64,
    pub(crate) kernel: Vec<u64>,
    pub(crate) user: Vec<u64>,
}

pub(crate) struct Symbolizer {
    files: Files,
    kernel: KernelCode,
    spaces: FxHashMap<u32, Space>,
    numbers: Numbers,
    /// Samples in a process that was gone before its mappings could be read.
    unknown_samples: u64,
    /// Whether a library has been found in the place of another.
    has_replaced_code: bool,
}

impl Symbolizer {
    pub(crate) fn new() -> Self {
        let (files, spaces, numbers) = Default::default();
        Self {
            files,
            kernel: KernelCode::read(),
            spaces,
            numbers,
            unknown_samples: 0,
            has_replaced_code: false,
        }
    }

    /// For a process whose id now stands for other code.
    pub(crate) fn forget(&mut self, pid: u32) {
        self.spaces.remove(&pid);
    }

    /// Those that the samples so far need.
    pub(crate) fn take_notes(&mut self) -> Vec<Note> {
        std::mem::take(&mut self.numbers.notes)
    }

    /// Of all that the samples so far lack.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let replaced = "a library took the place of another, and up to a second of its samples may have the other's names";
        let gone = format!(
            "the code of {} samples was gone before it could be named",
            self.unknown_samples
        );
        [
            self.has_replaced_code.then(|| replaced.into()),
            (self.unknown_samples > 0).then_some(gone),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// The user's stack ends at the first address that is not code.
    pub(crate) fn sample(&mut self, stack: &RawStack) -> Sample {
        let &RawStack { pid, tid, time_ns, ref kernel, ref user } = stack;
        // A return address can be the first one after its function.
        let inside = |(index, address): (usize, &u64)| address.wrapping_sub(u64::from(index > 0));
        let mut frames: Vec<(u32, u64)> =
            kernel.iter().enumerate().map(inside).map(|address| self.in_kernel(address)).collect();
        if let Some(leaf) = user.first() {
            self.refresh([pid, tid], time_ns, *leaf);
        }
        for (index, address) in user.iter().enumerate() {
            let mapping = self.spaces.get(&pid).and_then(|space| space.find(*address));
            if index == 0
                || mapping.is_none_or(|(mapping, _)| mapping.path != Path::new(PROBE_PAGE))
            {
                let Some(frame) = self.in_process(pid, inside((index, address))) else { break };
                frames.push(frame);
            }
        }
        if frames.is_empty() {
            self.unknown_samples += 1;
            frames.push((self.numbers.nameless("[unknown]".as_ref(), Symbol::default()), 0));
        }
        let (symbols, next) =
            (frames.iter().map(|(symbol, _)| *symbol).collect(), self.numbers.stacks.len() as u32);
        let stack = *self.numbers.stacks.entry(symbols).or_insert_with_key(|symbols| {
            self.numbers.notes.push(Note::Stack { symbols: symbols.clone() });
            next
        });
        Sample { stack, offset_bytes: frames[0].1 as u32 }
    }

    fn refresh(&mut self, [pid, tid]: [u32; 2], time_ns: u64, leaf: u64) {
        let space = self.spaces.entry(pid).or_default();
        let patience_ns = if space.find(leaf).is_some() { LATEST_READ_NS } else { SOONEST_READ_NS };
        if time_ns.saturating_sub(space.read_ns) < patience_ns {
            return;
        }
        space.read_ns = time_ns;
        // A thread that has exited shows no mappings, and the old ones are then the best there are.
        for proc in [pid, tid].map(|id| PathBuf::from(format!("/proc/{id}"))) {
            let mappings = mappings::read(&proc).unwrap_or_default();
            let Some(program) = proc.join("exe").read_link().ok().filter(|_| !mappings.is_empty())
            else {
                continue;
            };
            space.program = strip_deleted(program.as_os_str().as_encoded_bytes()).0;
            let with_file = |mapping: Mapping| {
                let known = || {
                    space
                        .find(mapping.addresses.start)
                        .filter(|(old, _)| old.path == mapping.path)?
                        .1
                        .clone()
                };
                let file = mapping.open(&proc, &mut self.files).ok().or_else(known);
                (mapping, file)
            };
            let mappings: Vec<_> = mappings.into_iter().map(with_file).collect();
            self.has_replaced_code |= mappings.iter().any(|(new, _)| {
                space.find(new.addresses.start).is_some_and(|(old, _)| old.path != new.path)
            });
            space.mappings = mappings;
            return;
        }
    }

    /// The symbol's number, and the offset into it.
    fn in_kernel(&mut self, address: u64) -> (u32, u64) {
        let like = Symbol { is_kernel: true, ..Symbol::default() };
        let Some((start, name, module)) = self.kernel.find(address) else {
            return (self.numbers.nameless("[kernel]".as_ref(), like), 0);
        };
        let describe = || Symbol {
            name: crate::symbols::display_name(name),
            module: module.into(),
            linker_name: Some(name.into()),
            ..like
        };
        (self.numbers.symbol(Key::Kernel(start), describe), address - start)
    }

    fn in_process(&mut self, pid: u32, address: u64) -> Option<(u32, u64)> {
        let space = self.spaces.get(&pid)?;
        let (mapping, file) = space.find(address)?;
        let like = Symbol { is_program: mapping.path == space.program, ..Symbol::default() };
        let function = file.as_ref().and_then(|file| {
            let address = file.code_address(
                (address - mapping.addresses.start).checked_add(mapping.file_offset)?,
            )?;
            Some((file, file.table().function_at(address)?, address))
        });
        let Some((file, function, address)) = function else {
            return Some((self.numbers.nameless(&mapping.path, like), 0));
        };
        let describe = || Symbol {
            name: function.name().into(),
            module: mapping.path.to_string_lossy().into(),
            linker_name: Some(function.symbol.clone()),
            local_number: file.table().local_number(function),
            ..like
        };
        Some((
            self.numbers.symbol(Key::Function(file.id, function.address), describe),
            address - function.address,
        ))
    }
}
