//! Keeps what has been read of a runtime's objects, for as long as those stay what they were.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::memory::Memory;

/// An object that was on a stack is not replaced by another on a stack within this time: a runtime first needs a
/// full collection to see that it is unused.
const TRUSTED_NS: u64 = 100_000_000;
/// A runtime can make code without end. When it has this much, a memo starts afresh.
const MAX_BYTES: usize = 8 << 20;
/// About what an entry takes, besides its tables.
const ENTRY_BYTES: usize = 400;

/// Words of the target's memory, with their addresses. While they stay the same, so does an object.
pub(super) struct Witnesses(Option<Vec<(u64, u64)>>);

impl Witnesses {
    /// For an object that cannot change.
    pub(super) const NONE: Self = Self(Some(Vec::new()));
    /// For the result of a read that has failed, and may succeed the next time.
    pub(super) const NEVER_AGREE: Self = Self(None);

    pub(super) fn at(addresses: &[u64], memory: &Memory) -> Option<Self> {
        let words = addresses.iter().map(|address| Some((*address, memory.word(*address)?)));
        words.collect::<Option<_>>().map(|words| Self(Some(words)))
    }

    fn agree(&self, memory: &Memory) -> bool {
        let is_the_same = |(address, word): &(u64, u64)| memory.word(*address) == Some(*word);
        self.0.as_ref().is_some_and(|words| words.iter().all(is_the_same)) || memory.has_exited()
    }
}

struct Entry<T> {
    value: Arc<T>,
    witnesses: Witnesses,
    checked_ns: u64,
}

pub(super) struct Memo<T> {
    entries: FxHashMap<u64, Entry<T>>,
    bytes: usize,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self { entries: FxHashMap::default(), bytes: 0 }
    }
}

impl<T> Memo<T> {
    pub(super) fn get(&mut self, key: u64, memory: &Memory) -> Option<Arc<T>> {
        let entry = self.entries.get_mut(&key)?;
        if memory.stack_ns.abs_diff(entry.checked_ns) > TRUSTED_NS {
            if !entry.witnesses.agree(memory) {
                self.entries.remove(&key);
                return None;
            }
            entry.checked_ns = memory.stack_ns;
        }
        Some(Arc::clone(&entry.value))
    }

    /// `table_bytes` is what the value has on the heap.
    pub(super) fn keep(
        &mut self,
        key: u64,
        (value, table_bytes): (T, usize),
        witnesses: Witnesses,
        memory: &Memory,
    ) -> Arc<T> {
        if self.bytes > MAX_BYTES {
            self.entries.clear();
            self.bytes = 0;
        }
        self.bytes += ENTRY_BYTES + table_bytes;
        let value = Arc::new(value);
        let entry = Entry { value: Arc::clone(&value), witnesses, checked_ns: memory.stack_ns };
        self.entries.insert(key, entry);
        value
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

    use super::*;

    #[test]
    fn an_object_whose_place_is_reused_is_forgotten() {
        static FILL: AtomicU8 = AtomicU8::new(1);
        let mut memory = Memory::new(Box::new(|bytes, _| {
            bytes.fill(FILL.load(Relaxed));
            Ok(bytes.len())
        }));
        let mut memo = Memo::default();
        memo.keep(7, ("old", 0), Witnesses::at(&[0x1000], &memory).unwrap(), &memory);
        memory.begin_stack(2 * TRUSTED_NS);
        assert_eq!(memo.get(7, &memory).as_deref(), Some(&"old"));
        FILL.store(2, Relaxed);
        memory.begin_stack(4 * TRUSTED_NS);
        assert_eq!(memo.get(7, &memory), None);
    }

    #[test]
    fn what_is_known_of_a_process_outlasts_it() {
        let (mut memory, mut memo) = (Memory::new(Box::new(|_, _| Ok(0))), Memo::default());
        memo.keep(7, ("<module>", 0), Witnesses::NEVER_AGREE, &memory);
        memory.begin_stack(2 * TRUSTED_NS);
        assert_eq!(memo.get(7, &memory).as_deref(), Some(&"<module>"));
    }

    #[test]
    fn endless_code_takes_bounded_memory() {
        let (memory, mut memo) = (Memory::new(Box::new(|_, _| Ok(0))), Memo::default());
        for key in 0..100_000 {
            memo.keep(key, ((), 1000), Witnesses::NONE, &memory);
            assert!(memo.entries.len() <= MAX_BYTES / 1000);
        }
    }
}
