//! Records that are written once and read later, and may be too many for memory.

use std::{
    fs::File,
    io::{self, Write as _},
    os::unix::fs::FileExt as _,
};

use super::varint::Column;

const BLOCK_BYTES: usize = 1 << 20;

/// Full blocks go to a nameless temporary file, so a small spool touches no disk.
#[derive(Debug, Default)]
pub(crate) struct Spool {
    file: Option<File>,
    /// The length of each block in the file.
    block_bytes: Vec<usize>,
    last_block: Vec<u8>,
    /// Kept for the reader, so that writing cannot fail.
    failure: Option<io::Error>,
}

impl Spool {
    /// Begins a record, and returns where to append its bytes.
    #[inline]
    pub(crate) fn record(&mut self) -> &mut Vec<u8> {
        if self.last_block.len() >= BLOCK_BYTES {
            self.failure = self.failure.take().or_else(|| self.write_block().err());
            self.last_block.clear();
        }
        &mut self.last_block
    }

    #[cold]
    fn write_block(&mut self) -> io::Result<()> {
        let file = self.file.take().map_or_else(tempfile::tempfile, Ok)?;
        self.block_bytes.push(self.last_block.len());
        self.file.insert(file).write_all(&self.last_block)
    }

    /// Calls `take_record` until nothing is left.
    pub(crate) fn read(
        &self,
        mut take_record: impl FnMut(&mut Column<'_>) -> Option<()>,
    ) -> io::Result<()> {
        if let Some(error) = &self.failure {
            return Err(io::Error::other(format!(
                "a temporary file in {} (TMPDIR) is needed: {error}",
                std::env::temp_dir().display()
            )));
        }
        let mut take_block = |block: &[u8]| {
            let mut rest = Column(block);
            while !rest.0.is_empty() {
                take_record(&mut rest).ok_or(io::ErrorKind::InvalidData)?;
            }
            io::Result::Ok(())
        };
        let (mut block, mut offset) = (Vec::new(), 0);
        for (file, &bytes) in self.file.iter().cycle().zip(&self.block_bytes) {
            block.resize(bytes, 0);
            file.read_exact_at(&mut block, offset)?;
            offset += bytes as u64;
            take_block(&block)?;
        }
        take_block(&self.last_block)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::varint::put, *};

    #[test]
    fn records_come_back_in_order_from_the_file_and_from_memory() {
        let (mut spool, numbers) = (Spool::default(), (0..500_000_u64).map(|number| number << 20));
        numbers.clone().for_each(|number| put(spool.record(), number));
        let mut found = Vec::new();
        spool.read(|record| record.number().map(|number| found.push(number))).unwrap();
        assert!(spool.block_bytes.len() > 1 && numbers.eq(found));
    }
}
