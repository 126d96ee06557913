//! The kernel's functions by address, for naming samples.

/// `/proc/kallsyms` gives no sizes, and no function is this long.
const MAX_FUNCTION_BYTES: u64 = 256 << 10;

/// Each function's address, name and module, by address. It is empty if the addresses are hidden.
pub(in crate::symbols) struct KernelCode(Vec<(u64, Box<str>, Box<str>)>);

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
        Self(functions)
    }

    pub(in crate::symbols) fn find(&self, address: u64) -> Option<(u64, &str, &str)> {
        let (start, name, module) =
            self.0[..self.0.partition_point(|(start, ..)| *start <= address)].last()?;
        (address - start < MAX_FUNCTION_BYTES).then_some((*start, name, module))
    }
}
