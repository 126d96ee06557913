//! An executable or a library, opened once for both its symbols and its probes.

mod debug_file;
mod debug_info;
mod debuginfod;
mod dwarf;
mod dynamic;
mod entries;
mod frames;
mod go;
mod inlined;
mod landing_pads;
mod markers;
mod parsed;
mod rules;
mod scopes;
mod shared_part;
mod start_up;
mod symbol;
mod table;

use std::{
    collections::HashSet,
    fs::File,
    ops::Range,
    os::{
        fd::{AsFd as _, BorrowedFd},
        unix::fs::{FileExt as _, MetadataExt as _, OpenOptionsExt as _},
    },
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context as _, Result, bail, ensure};
use object::{
    Architecture, LittleEndian, Object as _, ObjectSection as _, SectionKind,
    elf::{PF_W, PF_X, PT_INTERP, PT_LOAD},
    read::elf::ProgramHeader as _,
};

use self::parsed::{Parsed, with_parsed};
pub(super) use self::{
    debug_info::DebugInfo,
    debuginfod::Debuginfod,
    dwarf::{Bytes as DwarfBytes, Purpose},
    dynamic::Dynamic,
    entries::Entry,
    frames::{FrameRows, Frames},
    markers::Marker,
    rules::{ReadWord, Registers, Rules},
    start_up::StartUpWork,
    symbol::{Exports, Origin, Symbol},
    table::Table,
};
#[cfg(any(test, feature = "fuzzing"))]
pub(super) use self::{inlined::is_f_inlined, landing_pads::offsets as landing_pad_offsets};
use crate::parallel::on_cores;

/// No function is this large; a symbol that says so is wrong.
const MAX_READ_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Arch {
    X86_64,
    Aarch64,
}

/// A device and an inode.
pub(crate) type Inode = (u64, u64);

/// One content of one file. An upgrade with `cp` keeps the inode, and moves all the code in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct FileId {
    pub(crate) inode: Inode,
    modified: (i64, i64),
    bytes: u64,
}

struct Segment {
    addresses: Range<u64>,
    end_in_memory: u64,
    file_offset: u64,
    is_code: bool,
    is_writable: bool,
}

pub(crate) struct Elf {
    file: File,
    pub(crate) id: FileId,
    /// As the target sees it.
    pub(crate) path: PathBuf,
    /// Where the target's `/` is for us.
    pub(super) root: PathBuf,
    pub(crate) name: String,
    pub(super) arch: Arch,
    pub(super) dynamic: Dynamic,
    pub(super) is_program: bool,
    pub(super) is_go: bool,
    pub(super) has_exception_tables: bool,
    /// The kernel restarts some of its code, which it knows by address, when a thread is preempted.
    pub(super) has_restartable_sequences: bool,
    /// Its code is marked as fit for a shadow stack.
    pub(super) allows_shadow_stack: bool,
    pub(super) entry_point: u64,
    pub(super) text: Range<u64>,
    /// The sections of code whose names let the program ask the linker for their bounds.
    pub(super) delimited_code: Vec<Range<u64>>,
    segments: Vec<Segment>,
    /// The stubs through which it calls other modules.
    pub(super) stubs: Vec<Range<u64>>,
    table: OnceLock<Table>,
    frames: OnceLock<Frames>,
    debug_frames: OnceLock<Frames>,
    self_imports: OnceLock<HashSet<u64>>,
    frameless_go_code: OnceLock<Vec<Range<u64>>>,
}

/// Opens a regular file. Anything else that a target put at the path could block us for ever.
pub(super) fn open_regular(path: &Path) -> std::io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(std::io::Error::other("it is not a regular file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

pub(super) fn file_id(file: &File) -> std::io::Result<FileId> {
    file.metadata().map(|it| FileId {
        inode: (it.dev(), it.ino()),
        modified: (it.mtime(), it.mtime_nsec()),
        bytes: it.size(),
    })
}

/// Where a path of the target's is for us.
pub(super) fn under(root: &Path, path: &Path) -> PathBuf {
    path.strip_prefix("/").map_or_else(|_| path.into(), |relative| root.join(relative))
}

/// A process's root goes with the process, so where it is also ours, ours is used.
fn lasting(root: &Path) -> &Path {
    let identity = |root: &Path| {
        let (folder, mounts) =
            (root.metadata().ok()?, root.with_file_name("ns/mnt").read_link().ok()?);
        Some((folder.dev(), folder.ino(), mounts))
    };
    let is_ours = identity(root).is_some_and(|it| Some(it) == identity("/proc/self/root".as_ref()));
    if is_ours { Path::new("/") } else { root }
}

impl Elf {
    pub(super) fn new(file: File, path: &Path, root: &Path) -> Result<Self> {
        let mut start = [0; 5];
        let is_elf = file.read_exact_at(&mut start, 0).is_ok() && start.starts_with(b"\x7fELF");
        ensure!(is_elf, "it is not an ELF file");
        ensure!(start[4] == object::elf::ELFCLASS64, "it is 32-bit code, which is not supported");
        let reader = file.try_clone()?;
        with_parsed(&reader, |elf| {
            let headers = elf.elf_program_headers();
            let has_section = |name| elf.section_by_name(name).is_some();
            let dynamic = Dynamic::read(elf);
            let has_interpreter =
                headers.iter().any(|header| header.p_type(LittleEndian) == PT_INTERP);
            Ok(Self {
                id: file_id(&file)?,
                file,
                path: path.into(),
                root: lasting(root).into(),
                name: path.file_name().unwrap_or_default().to_string_lossy().into(),
                arch: match elf.architecture() {
                    Architecture::X86_64 => Arch::X86_64,
                    Architecture::Aarch64 => Arch::Aarch64,
                    other => bail!("it is built for {other:?}, which is not supported"),
                },
                is_program: dynamic.soname.is_none()
                    && (has_interpreter || dynamic.needed.is_empty()),
                dynamic,
                is_go: has_section(".go.buildinfo") || has_section(".gopclntab"),
                has_exception_tables: has_section(".gcc_except_table"),
                has_restartable_sequences: has_section("__rseq_cs"),
                allows_shadow_stack: start_up::allows_shadow_stack(elf).unwrap_or(false),
                delimited_code: elf
                    .sections()
                    .filter(|section| section.kind() == SectionKind::Text)
                    .filter(|section| section.name().is_ok_and(|name| !name.contains('.')))
                    .map(|section| address_range(section.address(), section.size()))
                    .collect(),
                entry_point: elf.entry(),
                text: elf
                    .section_by_name(".text")
                    .map_or(0..0, |text| address_range(text.address(), text.size())),
                segments: headers
                    .iter()
                    .filter(|header| header.p_type(LittleEndian) == PT_LOAD)
                    .map(|header| Segment {
                        addresses: address_range(
                            header.p_vaddr(LittleEndian),
                            header.p_filesz(LittleEndian),
                        ),
                        end_in_memory: header
                            .p_vaddr(LittleEndian)
                            .saturating_add(header.p_memsz(LittleEndian)),
                        file_offset: header.p_offset(LittleEndian),
                        is_code: header.p_flags(LittleEndian) & PF_X != 0,
                        is_writable: header.p_flags(LittleEndian) & PF_W != 0,
                    })
                    .collect(),
                stubs: [".plt", ".plt.got", ".plt.sec", ".iplt"]
                    .iter()
                    .filter_map(|name| elf.section_by_name(name))
                    .map(|section| address_range(section.address(), section.size()))
                    .collect(),
                table: OnceLock::new(),
                frames: OnceLock::new(),
                debug_frames: OnceLock::new(),
                self_imports: OnceLock::new(),
                frameless_go_code: OnceLock::new(),
            })
        })
        .context("it is a damaged ELF file")?
    }

    /// Whether its file has been deleted or overwritten since it was opened.
    pub(super) fn is_obsolete(&self) -> bool {
        self.file.metadata().is_ok_and(|it| it.nlink() == 0)
            || file_id(&self.file).is_ok_and(|id| id != self.id)
    }

    /// Whether it runs with the rights of its owner or its group.
    pub(super) fn is_set_id(&self) -> bool {
        self.file.metadata().is_ok_and(|it| it.mode() & (libc::S_ISUID | libc::S_ISGID) != 0)
    }

    /// This very file, whatever has happened to its name since it was opened.
    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    pub(super) fn slots_of<'a>(&self, names: &[&'a str]) -> Vec<(u64, &'a str)> {
        let slots = with_parsed(&self.file, |elf| dynamic::slots_of(elf, names));
        slots.ok().flatten().unwrap_or_default()
    }

    pub(super) fn slots_holding(&self, functions: &[u64]) -> Vec<(u64, u64)> {
        with_parsed(&self.file, |elf| dynamic::slots_holding(elf, functions)).unwrap_or_default()
    }

    pub(super) fn exports(&self, is_wanted: impl Fn(&[u8]) -> bool) -> Exports {
        with_parsed(&self.file, |elf| symbol::exports(elf, is_wanted)).unwrap_or_default()
    }

    pub(super) fn variable_address(&self, name: &str) -> Option<u64> {
        with_parsed(&self.file, |elf| markers::variable_address(elf, name)).ok()?
    }

    /// Fewer bytes at the file's end.
    pub(super) fn read_file(&self, offset: u64, most_bytes: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; most_bytes];
        let count = self.file.read_at(&mut bytes, offset).ok()?;
        bytes.truncate(count);
        Some(bytes)
    }

    /// `None` if the file is shorter.
    pub(super) fn read_whole(&self, offset: u64, bytes: usize) -> Option<Vec<u8>> {
        offset.checked_add(bytes as u64).filter(|end| *end <= self.id.bytes)?;
        let mut whole = vec![0; bytes];
        self.file.read_exact_at(&mut whole, offset).ok().map(|()| whole)
    }

    /// Whether it is Go code that has no frame at this instruction.
    pub(super) fn is_frameless_go(&self, address: u64) -> bool {
        let read = || with_parsed(&self.file, go::frameless_code).unwrap_or_default();
        let ranges = self.frameless_go_code.get_or_init(read);
        let next = ranges.partition_point(|range| range.end <= address);
        ranges.get(next).is_some_and(|range| range.contains(&address))
    }

    pub(super) fn table(&self) -> &Table {
        self.table.get_or_init(|| {
            with_parsed(&self.file, |elf| Table::read(self, elf)).unwrap_or_default()
        })
    }

    pub(super) fn frames(&self) -> &Frames {
        self.frames.get_or_init(|| {
            with_parsed(&self.file, |elf| Frames::read(elf, self.arch))
                .ok()
                .flatten()
                .unwrap_or_default()
        })
    }

    /// The unwind tables that only debuggers need, wherever they are kept. Go's frame pointers serve better.
    pub(super) fn debug_frames(&self) -> &Frames {
        let read = || Frames::of_debuggers(dwarf::frame_section(self)?, self.arch).into();
        self.debug_frames.get_or_init(|| if self.is_go { None } else { read() }.unwrap_or_default())
    }

    /// Reads its symbols and its unwind tables side by side, for a search that will need both.
    pub(super) fn read_tables(&self) {
        if self.frames.get().is_some() || self.table.get().is_some() {
            return;
        }
        let reads: Vec<fn(&Self)> = vec![|file| _ = file.frames(), |file| _ = file.table()];
        on_cores(reads, |read| read(self));
    }

    pub(super) fn self_imports(&self) -> &HashSet<u64> {
        let read = || with_parsed(&self.file, dynamic::self_imports).unwrap_or_default();
        self.self_imports.get_or_init(read)
    }

    /// What it does with its own code as it starts. `options` are its arguments and its settings.
    pub(super) fn start_up_work(&self, options: &str) -> Option<StartUpWork> {
        with_parsed(&self.file, |elf| start_up::work(elf, options)).ok()?
    }

    pub(super) fn markers(&self) -> Vec<Marker> {
        with_parsed(&self.file, markers::read).ok().flatten().unwrap_or_default()
    }

    /// The function, or the piece of one, that holds this address.
    pub(super) fn extent_of(&self, address: u64) -> Option<Range<u64>> {
        self.table().extent_of(address).or_else(|| self.frames().extent_of(address))
    }

    pub(super) fn is_stub(&self, address: u64) -> bool {
        self.stubs.iter().any(|stubs| stubs.contains(&address))
    }

    /// The addresses of each part of the file that is loaded.
    pub(super) fn segments(&self) -> impl Iterator<Item = Range<u64>> {
        self.segments.iter().map(|segment| segment.addresses.clone())
    }

    /// Where exceptions can enter these addresses; `None` if a table cannot be read.
    pub(super) fn landing_pads(&self, addresses: Range<u64>) -> Option<Vec<u64>> {
        /// Far more than the table of any function.
        const MAX_TABLE_BYTES: usize = 4 << 20;
        let mut pads = Vec::new();
        for (start, table) in self.frames().exception_tables(addresses)? {
            let offset = self.file_offset(table)?;
            let read = |bytes: usize| self.read_file(offset, bytes.min(MAX_TABLE_BYTES));
            let bytes = read(landing_pads::table_bytes(&read(landing_pads::HEADER_BYTES)?)?)?;
            pads.extend(landing_pads::offsets(&bytes)?.iter().map(|at| start.wrapping_add(*at)));
        }
        Some(pads)
    }

    fn segment_of(&self, address: u64) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.addresses.contains(&address))
    }

    pub(super) fn end_in_memory(&self) -> u64 {
        self.segments.iter().map(|segment| segment.end_in_memory).max().unwrap_or(0)
    }

    /// Whether it lies in the file's code or data, or in the zeros that follow those.
    pub(super) fn is_loaded(&self, address: u64) -> bool {
        self.segments.iter().any(|it| (it.addresses.start..it.end_in_memory).contains(&address))
    }

    pub(super) fn is_code(&self, address: u64) -> bool {
        self.segment_of(address).is_some_and(|segment| segment.is_code)
    }

    pub(super) fn has_writable_code(&self) -> bool {
        self.segments.iter().any(|segment| segment.is_code && segment.is_writable)
    }

    pub(super) fn is_writable(&self, address: u64) -> bool {
        self.segment_of(address).is_some_and(|segment| segment.is_writable)
    }

    pub(super) fn file_offset(&self, address: u64) -> Option<u64> {
        let segment = self.segment_of(address)?;
        segment.file_offset.checked_add(address - segment.addresses.start)
    }

    pub(super) fn code_address(&self, file_offset: u64) -> Option<u64> {
        self.segments.iter().filter(|segment| segment.is_code).find_map(|segment| {
            let address = segment
                .addresses
                .start
                .checked_add(file_offset.checked_sub(segment.file_offset)?)?;
            segment.addresses.contains(&address).then_some(address)
        })
    }

    pub(super) fn read(&self, addresses: Range<u64>) -> Option<Vec<u8>> {
        let length =
            addresses.end.checked_sub(addresses.start).filter(|bytes| *bytes <= MAX_READ_BYTES)?;
        self.segment_of(addresses.start)
            .filter(|segment| addresses.end <= segment.addresses.end)?;
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(&mut bytes, self.file_offset(addresses.start)?).ok()?;
        Some(bytes)
    }
}

pub(super) fn address_range(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}
