//! Reads the names of Java's threads, of which the kernel has only the first 15 bytes.

use rustc_hash::FxHashMap;

use super::{methods::Strings, stream::Stream, structs::Describes};
use crate::{
    event::Comm,
    symbols::names::languages::{
        frame::MAX_NAME_CHARS,
        memory::{Memory, as_pointer, wide_text},
    },
};

const MAX_THREADS: u64 = 20_000;
/// The list of threads is read at most this often, since it can be long.
const LIST_PAUSE_NS: u64 = 200_000_000;

/// Finds the offset of a field in the objects of a class.
fn field_offset(
    (class, field): (&str, &str),
    structs: &dyn Describes,
    major: u64,
    memory: &Memory,
) -> Option<u64> {
    /// A table of fields is an array, which begins with its length.
    const LENGTH_BYTES: u64 = 4;
    const MAX_FIELDS: u64 = 200;
    let slot = format!("vmClasses::_klasses[static_cast<int>(vmClassID::{class}_klass_knum)]");
    let class = memory.pointer(structs.address(&slot)?)?;
    let part = |names: &str| memory.pointer(class + structs.offset(names)?);
    let (pool, strings) = (part("InstanceKlass::_constants")?, Strings::new(structs)?);
    let is_wanted =
        |name: u64| strings.at_slot(strings.slot(pool, name), memory).is_some_and(|it| it == field);
    let table = part("InstanceKlass::_fields|InstanceKlass::_fieldinfo_stream")? + LENGTH_BYTES;
    if major < 21 {
        // Each field has six short numbers. The second is its name, and the last two its offset above two flags.
        let mut entries = (0..MAX_FIELDS).map(|index| table + 12 * index);
        let entry = entries.find(|entry| memory.number(entry + 2, 2).is_some_and(is_wanted))?;
        return Some(memory.number(entry + 8, 4)? >> 2);
    }
    /// Each of these flags of a field says that one more number follows.
    const FLAGS_WITH_A_NUMBER: u32 = 0b1_0101;
    let mut stream = Stream::new(table, major, memory);
    let (declared, _injected) = (stream.unsigned()?, stream.unsigned()?);
    for _ in 0..u64::from(declared).min(MAX_FIELDS) {
        let [name, _type, offset, _access, flags] = [(); 5].map(|()| stream.unsigned());
        if is_wanted(name?.into()) {
            return offset.map(u64::from);
        }
        for _ in 0..(flags? & FLAGS_WITH_A_NUMBER).count_ones() {
            stream.unsigned()?;
        }
    }
    None
}

/// The way from the JVM's list of threads to the characters of a name.
struct Layout {
    list: u64,
    list_length: u64,
    list_threads: u64,
    thread_system_part: u64,
    system_part_id: u64,
    thread_object: u64,
    object_name: u64,
    string_bytes: u64,
    string_coding: u64,
    /// These make an address of a compressed reference.
    reference_base: u64,
    reference_shift: u64,
}

impl Layout {
    fn new(structs: &dyn Describes, major: u64, memory: &Memory) -> Option<Self> {
        let field = |class, field| field_offset((class, field), structs, major, memory);
        let of_references = |field: &str| {
            structs.address(&format!("CompressedOops::{field}|CompressedOops::_narrow_oop.{field}"))
        };
        Some(Self {
            list: structs.address("ThreadsSMRSupport::_java_thread_list")?,
            list_length: structs.offset("ThreadsList::_length")?,
            list_threads: structs.offset("ThreadsList::_threads")?,
            thread_system_part: structs.offset("JavaThread::_osthread|Thread::_osthread")?,
            system_part_id: structs.offset("OSThread::_pthread_id")?,
            thread_object: structs.offset("JavaThread::_threadObj")?,
            object_name: field("Thread", "name")?,
            string_bytes: field("String", "value")?,
            string_coding: field("String", "coder")?,
            reference_base: memory.word(of_references("_base")?)?,
            reference_shift: memory.number(of_references("_shift")?, 1).filter(|it| *it < 16)?,
        })
    }

    /// By their thread pointers.
    fn threads(&self, memory: &Memory) -> Option<FxHashMap<u64, u64>> {
        let list = memory.pointer(self.list)?;
        let count = memory.number(list + self.list_length, 4)?.min(MAX_THREADS);
        let pointers = memory.pointer(list + self.list_threads)?;
        let with_id = |index: u64| {
            let thread = memory.pointer(pointers + 8 * index)?;
            let system_part = memory.pointer(thread + self.thread_system_part)?;
            Some((memory.word(system_part + self.system_part_id)?, thread))
        };
        Some((0..count).filter_map(with_id).collect())
    }

    /// The thread's name, if references take this many bytes, and arrays have their length at this offset.
    fn name(
        &self,
        thread: u64,
        [reference_bytes, length_at]: [u64; 2],
        memory: &Memory,
    ) -> Option<String> {
        let follow = |field: u64| match (reference_bytes, memory.number(field, reference_bytes)?) {
            (8, address) => as_pointer(address),
            (_, short) => {
                as_pointer(self.reference_base.checked_add(short << self.reference_shift)?)
            }
        };
        let object = memory.pointer(memory.pointer(thread + self.thread_object)?)?;
        let string = follow(object + self.object_name)?;
        let (array, coding) =
            (follow(string + self.string_bytes)?, memory.number(string + self.string_coding, 1)?);
        let length = memory.number(array + length_at, 4).filter(|it| *it <= 2 * MAX_NAME_CHARS)?;
        Some(wide_text(&memory.bytes(array + length_at + 4, length)?, 1 + coding.min(1)))
    }
}

#[derive(Default)]
pub(super) struct Threads {
    /// `None` until the JVM has loaded the classes.
    layout: Option<Layout>,
    by_thread_pointer: FxHashMap<u64, u64>,
    listed_ns: Option<u64>,
    /// What the kernel called each thread when it was last looked up.
    asked: FxHashMap<u32, Comm>,
}

impl Threads {
    /// Gives each name once. The objects move and a JVM's flags decide their shapes, so a name counts only if the
    /// kernel's is the start of it.
    pub(super) fn longer_name(
        &mut self,
        (tid, comm, thread_pointer): (u32, Comm, u64),
        structs: &dyn Describes,
        major: u64,
        memory: &Memory,
    ) -> Option<String> {
        /// The usual one, that of large heaps, and both with compact headers.
        const SHAPES: [[u64; 2]; 4] = [[4, 12], [8, 12], [4, 8], [8, 8]];
        let start = comm.0.split(|byte| *byte == 0).next()?;
        // The JVM leaves its main thread the name of the program.
        let is_launcher = start == b"java";
        if (start.len() < 15 && !is_launcher) || self.asked.get(&tid) == Some(&comm) {
            return None;
        }
        let is_due = self.listed_ns.is_none_or(|ns| memory.stack_ns.abs_diff(ns) > LIST_PAUSE_NS);
        if is_due {
            self.listed_ns = Some(memory.stack_ns);
            self.layout = self.layout.take().or_else(|| Layout::new(structs, major, memory));
            self.by_thread_pointer = self.layout.as_ref()?.threads(memory)?;
        }
        let (layout, thread) = (self.layout.as_ref()?, self.by_thread_pointer.get(&thread_pointer));
        let mut names = SHAPES.iter().filter_map(|shape| layout.name(*thread?, *shape, memory));
        let name = names
            .find(|name| name.as_bytes().starts_with(start) || (is_launcher && name == "main"));
        // An old list may lack the thread, or have one that has ended in its place.
        if is_due || name.is_some() {
            if self.asked.len() as u64 > MAX_THREADS {
                self.asked.clear();
            }
            self.asked.insert(tid, comm);
        }
        name.filter(|name| name.as_bytes() != start)
    }
}
