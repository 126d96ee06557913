//! The kernel's functions by address, for naming samples.

use rustc_hash::FxHashMap;

/// `/proc/kallsyms` gives no sizes, and no function is this long.
const MAX_FUNCTION_BYTES: u64 = 256 << 10;
const MAX_REMEMBERED_PLACES: usize = 100_000;

/// The starts of the names of the kernel's frames that only lead to our own programs.
const TRACING_CODE: [&str; 9] = [
    "bpf_",
    "__bpf_",
    "__traceiter_",
    "kprobe_",
    "ftrace_",
    "trace_call_bpf",
    "finish_task_switch",
    "__switch_to",
    "__schedule",
];

/// Where in the kernel's code an address is.
#[derive(Clone, Copy, Default)]
pub(in crate::symbols) struct KernelPlace {
    /// Its function's place in the list, if it is in one.
    function: Option<usize>,
    pub(in crate::symbols) offset_bytes: u32,
    /// Whether that function only leads to our own programs.
    pub(in crate::symbols) is_tracing: bool,
}

pub(in crate::symbols) struct KernelCode {
    /// Each function's address, name and module, by address. It is empty if the addresses are hidden.
    functions: Vec<(u64, Box<str>, Box<str>)>,
    /// Stacks keep coming back to a few addresses, and a search of that long list is slow.
    places: FxHashMap<u64, KernelPlace>,
}

impl KernelCode {
    pub(in crate::symbols) fn read() -> Self {
        let text = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
        let functions =
            text.lines().filter_map(super::parse_code).filter(|found| found.address != 0);
        let mut functions: Vec<_> = functions
            .map(|found| (found.address, found.symbol.into(), found.module.into()))
            .collect();
        functions.sort_by_key(|(address, ..)| *address);
        functions.dedup_by_key(|(address, ..)| *address);
        Self { functions, places: FxHashMap::default() }
    }

    pub(in crate::symbols) fn place_of(&mut self, address: u64) -> KernelPlace {
        if self.places.len() > MAX_REMEMBERED_PLACES {
            self.places.clear();
        }
        let search = || {
            let after = self.functions.partition_point(|(start, ..)| *start <= address);
            let (start, name, _) = self.functions[..after].last()?;
            (address - start < MAX_FUNCTION_BYTES).then(|| KernelPlace {
                function: Some(after - 1),
                offset_bytes: (address - start) as u32,
                is_tracing: TRACING_CODE.iter().any(|prefix| name.starts_with(prefix)),
            })
        };
        *self.places.entry(address).or_insert_with(|| search().unwrap_or_default())
    }

    /// Its address, its name and its module.
    pub(in crate::symbols) fn function_at(&self, place: KernelPlace) -> Option<(u64, &str, &str)> {
        let (start, name, module) = &self.functions[place.function?];
        Some((*start, name, module))
    }

    /// Empty outside any function.
    pub(in crate::symbols) fn name_at(&self, place: KernelPlace) -> &str {
        self.function_at(place).map_or("", |(_, name, _)| name)
    }
}
