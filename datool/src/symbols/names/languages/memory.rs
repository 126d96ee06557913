//! Reads the memory of a running process, which may hold anything and change at any moment.
//!
//! The reads go through `/proc/PID/mem`, which neither stops the process nor tells it.

use std::{
    cell::{Cell, RefCell},
    fs::File,
    io,
    os::unix::fs::FileExt as _,
};

use datool_common::ReadTarget;
use rustc_hash::FxHashMap;

/// The fields of an object lie close together, so small reads fetch and keep a block around them.
const BLOCK_BYTES: u64 = 512;
/// What the reads for one stack may add up to. This bounds every walk, whatever the target's pointers say.
const BUDGET_BYTES: u64 = 96 << 20;
/// A system call takes about as long as to copy this much.
const BYTES_PER_CALL: u64 = 4096;
/// The same for a read from a block that is at hand.
const BYTES_PER_LOOK_UP: u64 = 32;
/// No address in user space reaches this. So an offset of 32 bits can be added to a pointer without a check.
const ADDRESS_LIMIT: u64 = 1 << 56;

/// Fills a buffer from an address, as `pread` does.
type ReadAt = Box<dyn Fn(&mut [u8], u64) -> io::Result<usize> + Send>;

pub(super) struct Memory {
    read_at: ReadAt,
    /// By address; `None` for one that is not mapped.
    blocks: RefCell<FxHashMap<u64, Option<Vec<u8>>>>,
    spent_bytes: Cell<u64>,
    /// When the stack was taken that is being named.
    pub(super) stack_ns: u64,
}

impl Memory {
    /// Fails if the address cannot be read, as none can through a thread that has exited.
    pub(super) fn of_process(pid: u32, mapped_address: u64) -> io::Result<Self> {
        let file = File::open(format!("/proc/{pid}/mem"))?;
        file.read_exact_at(&mut [0], mapped_address)?;
        Ok(Self::new(Box::new(move |bytes, address| file.read_at(bytes, address))))
    }

    pub(super) fn new(read_at: ReadAt) -> Self {
        let (blocks, spent_bytes, stack_ns) = Default::default();
        Self { read_at, blocks, spent_bytes, stack_ns }
    }

    /// Forgets what it has read, which may be older than the next stack.
    pub(super) fn begin_stack(&mut self, time_ns: u64) {
        self.stack_ns = time_ns;
        self.spent_bytes.set(0);
        self.forget_blocks();
    }

    pub(super) fn forget_blocks(&self) {
        self.blocks.borrow_mut().clear();
    }

    /// A read of an address that is not mapped fails while the process lives, and gives no bytes once it has gone.
    pub(super) fn has_exited(&self) -> bool {
        matches!((self.read_at)(&mut [0], 0), Ok(0))
    }

    /// Says whether the budget has had room for this.
    fn spend(&self, bytes: u64) -> bool {
        let spent_bytes = self.spent_bytes.get().saturating_add(bytes);
        if spent_bytes <= BUDGET_BYTES {
            self.spent_bytes.set(spent_bytes);
        }
        spent_bytes <= BUDGET_BYTES
    }

    fn fetch(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        if address >= ADDRESS_LIMIT || !self.spend(length.max(BYTES_PER_CALL)) {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        let count = (self.read_at)(&mut bytes, address).ok()?;
        (count == bytes.len()).then_some(bytes)
    }

    /// `None` if the bytes are not all in one block.
    fn in_block<T>(
        &self,
        address: u64,
        length: u64,
        take: impl Fn(&[u8]) -> T,
    ) -> Option<Option<T>> {
        let offset = address % BLOCK_BYTES;
        let end = offset.checked_add(length).filter(|end| *end <= BLOCK_BYTES)?;
        if !self.spend(BYTES_PER_LOOK_UP) {
            return Some(None);
        }
        let (start, mut blocks) = (address - offset, self.blocks.borrow_mut());
        let block = blocks.entry(start).or_insert_with(|| self.fetch(start, BLOCK_BYTES));
        Some(block.as_ref().map(|block| take(&block[offset as usize..end as usize])))
    }

    pub(super) fn bytes(&self, address: u64, length: u64) -> Option<Vec<u8>> {
        self.in_block(address, length, <[u8]>::to_vec)
            .unwrap_or_else(|| self.fetch(address, length))
    }

    /// An unsigned number of up to eight bytes.
    pub(super) fn number(&self, address: u64, length: u64) -> Option<u64> {
        let number =
            |bytes: &[u8]| bytes.iter().rfold(0, |number, byte| number << 8 | u64::from(*byte));
        self.in_block(address, length, number)
            .unwrap_or_else(|| Some(number(&self.fetch(address, length)?)))
    }

    pub(super) fn word(&self, address: u64) -> Option<u64> {
        self.number(address, 8)
    }

    /// A word that can be the address of something.
    pub(super) fn pointer(&self, address: u64) -> Option<u64> {
        self.word(address).and_then(as_pointer)
    }

    /// A string of C, up to a length that no name in a runtime's own tables exceeds.
    pub(super) fn c_string(&self, address: u64) -> Option<String> {
        const MAX_BYTES: u64 = 200;
        let bytes = (0..MAX_BYTES).map(|index| self.number(address + index, 1));
        let bytes = bytes.take_while(|byte| *byte != Some(0)).map(|byte| Some(byte? as u8));
        Some(String::from_utf8_lossy(&bytes.collect::<Option<Vec<u8>>>()?).into())
    }
}

pub(super) fn as_pointer(word: u64) -> Option<u64> {
    const FIRST_PAGE_BYTES: u64 = 4096;
    Some(word).filter(|word| (FIRST_PAGE_BYTES..ADDRESS_LIMIT).contains(word))
}

/// The text of characters that each take this many bytes: Latin-1, UTF-16 or UTF-32.
pub(super) fn wide_text(bytes: &[u8], width: u64) -> String {
    match width {
        1 => encoding_rs::mem::decode_latin1(bytes).into(),
        2 => encoding_rs::UTF_16LE.decode_without_bom_handling(bytes).0.into(),
        _ => (bytes.as_chunks().0.iter())
            .map(|code| char::from_u32(u32::from_le_bytes(*code)))
            .map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER))
            .collect(),
    }
}

impl ReadTarget for &Memory {
    fn word(self, address: u64) -> u64 {
        Memory::word(self, address).unwrap_or(0)
    }
}
