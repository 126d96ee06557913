//! A file as the ELF parser sees it, of which only the parts that are asked for are read.

use std::{fs::File, os::unix::fs::FileExt as _};

use object::{LittleEndian, ReadCache, ReadCacheOps, read::elf::ElfFile64};

pub(super) type Parsed<'a> = ElfFile64<'a, LittleEndian, &'a ReadCache<Cursor<'a>>>;

/// A position of its own in a file. The descriptor's is shared by all threads that read the file.
pub(super) struct Cursor<'a> {
    file: &'a File,
    offset: u64,
}

impl ReadCacheOps for Cursor<'_> {
    fn len(&mut self) -> Result<u64, ()> {
        self.file.metadata().map(|it| it.len()).map_err(drop)
    }

    fn seek(&mut self, offset: u64) -> Result<u64, ()> {
        self.offset = offset;
        Ok(offset)
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<usize, ()> {
        let count = self.file.read_at(bytes, self.offset).map_err(drop)?;
        self.offset += count as u64;
        Ok(count)
    }

    fn read_exact(&mut self, bytes: &mut [u8]) -> Result<(), ()> {
        self.file.read_exact_at(bytes, self.offset).map_err(drop)?;
        self.offset += bytes.len() as u64;
        Ok(())
    }
}

pub(super) fn with_parsed<T>(
    file: &File,
    read: impl FnOnce(&Parsed<'_>) -> T,
) -> object::Result<T> {
    let cache = ReadCache::new(Cursor { file, offset: 0 });
    Ok(read(&ElfFile64::parse(&cache)?))
}

#[cfg(test)]
mod tests {
    use object::{Object as _, ObjectSymbol as _};

    use super::*;
    use crate::parallel::in_parallel;

    #[test]
    fn threads_that_share_a_file_read_the_same() {
        let file = File::open("/proc/self/exe").unwrap();
        let names = |elf: &Parsed<'_>| {
            Vec::from_iter(elf.symbols().take(3000).map(|it| it.name().map(String::from)))
        };
        let alone = with_parsed(&file, names).unwrap();
        assert_eq!(alone.len(), 3000);
        let together = in_parallel(vec![(); 8], |()| with_parsed(&file, names));
        assert!(together.iter().all(|names| names.as_ref() == Ok(&alone)));
    }
}
