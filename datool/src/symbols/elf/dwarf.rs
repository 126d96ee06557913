//! A file's DWARF, wherever it is kept: in the file or in a debug file, with the parts that `dwz` has
//! moved to a shared file, and those that `-gsplit-dwarf` has left in `.dwo` and `.dwp` files.
//!
//! Sections are read and not mapped, since a target could shorten its file under us.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
    sync::Arc,
};

use addr2line::{Context, LookupContinuation as _, LookupResult, SplitDwarfLoad};
use anyhow::{Result, ensure};
use gimli::{DwarfPackage, DwoId, EndianArcSlice, LittleEndian, SectionId, Unit};
use object::{CompressionFormat, Object as _, ObjectSection as _};

use super::{
    Debuginfod, Elf, Parsed, debug_file,
    entries::{Entry, Units},
    open_regular,
    scopes::Scopes,
    shared_part, under, with_parsed,
};
use crate::{event::SourceFunction, symbols::display_name};

pub(in crate::symbols) type Bytes = EndianArcSlice<LittleEndian>;
pub(super) type Dwarf = gimli::Dwarf<Bytes>;

/// For all sections of a file, unpacked.
const MAX_BYTES: u64 = 2 << 30;
/// The reader of inlined functions recurses this deep.
const MAX_NESTING: isize = 500;
/// No compiler's output packs better, so a section that says so is meant to exhaust our memory.
const MAX_PACKING: u64 = 200;
const MAX_INLINED: usize = 64;
const MAX_NAME_CHARS: usize = 4096;
/// For all sections of a file, if a trace is not to wait long for them.
const MAX_QUICK_BYTES: u64 = 32 << 20;

/// What a file's DWARF is read for.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::symbols) enum Purpose {
    Names,
    /// Only if there is little to read.
    ReturnTypes,
    Values,
}

impl Purpose {
    fn most_bytes(self) -> u64 {
        if self == Self::ReturnTypes { MAX_QUICK_BYTES } else { MAX_BYTES }
    }

    /// The places of variables are among the largest sections.
    fn needs(self, id: SectionId) -> bool {
        match id {
            SectionId::DebugLoc | SectionId::DebugLocLists => self == Self::Values,
            _ => !matches!(id, SectionId::DebugMacro | SectionId::DebugMacinfo),
        }
    }
}

pub(super) fn bytes(content: &[u8]) -> Bytes {
    Bytes::new(content.into(), LittleEndian)
}

/// Takes its size out of `bytes_left`.
fn section(
    elf: &Parsed<'_>,
    id: SectionId,
    (purpose, is_split): (Purpose, bool),
    bytes_left: &mut u64,
) -> Result<Bytes> {
    let name = if is_split { id.dwo_name() } else { Some(id.name()) };
    // A package's index refers to all of its sections.
    let section =
        name.filter(|_| is_split || purpose.needs(id)).and_then(|name| elf.section_by_name(name));
    let Some(range) = section.map(|it| it.compressed_file_range()).transpose()? else {
        return Ok(bytes(&[]));
    };
    let most_bytes =
        (*bytes_left).min(range.compressed_size.saturating_mul(MAX_PACKING).max(1 << 20));
    let size = range.uncompressed_size.max(range.compressed_size);
    ensure!(size <= most_bytes, "it is larger than 2 GiB, or unpacks to far more than it is");
    *bytes_left -= size;
    let packed = range.data(elf.data())?;
    Ok(match packed.format {
        // The other way goes on beyond the size that the section states.
        CompressionFormat::Zstandard => bytes(&zstd::bulk::decompress(packed.data, size as usize)?),
        _ => bytes(&packed.decompress()?),
    })
}

fn load(file: &File, purpose: Purpose, is_split: bool) -> Result<Dwarf> {
    let mut bytes_left = purpose.most_bytes();
    with_parsed(file, |elf| {
        Dwarf::load(|id| section(elf, id, (purpose, is_split), &mut bytes_left))
    })?
    .and_then(checked)
}

pub(super) fn checked(dwarf: Dwarf) -> Result<Dwarf> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let abbreviations = dwarf.abbreviations(&header)?;
        let mut entries = header.entries_raw(&abbreviations, None)?;
        while !entries.is_empty() {
            ensure!(entries.next_depth() <= MAX_NESTING, "its entries are nested too deep");
            if let Some(abbreviation) = entries.read_abbreviation()? {
                entries.skip_attributes(abbreviation.attributes())?;
            }
        }
    }
    Ok(dwarf)
}

fn has_dwarf(elf: &Parsed<'_>) -> bool {
    elf.section_by_name(".debug_info").is_some_and(|section| section.size() > 0)
}

/// The file that has the DWARF, and the folder from which its relative links start.
fn holder(
    file: &Elf,
    servers: &mut Debuginfod,
    problems: &mut Vec<String>,
) -> Option<(File, PathBuf)> {
    let find = |elf: &Parsed<'_>| {
        let own_path = under(&file.root, &file.path);
        if has_dwarf(elf) {
            return Some((file.file.try_clone().ok()?, own_path));
        }
        let local = debug_file::find(file, elf, &mut Vec::new());
        let local = local.filter(|(debug, _)| with_parsed(debug, has_dwarf) == Ok(true));
        local.or_else(|| {
            Some((servers.fetch(elf.build_id().ok()??, &file.name, problems)?, own_path))
        })
    };
    let (holder, path) = with_parsed(&file.file, find).ok()??;
    Some((holder, path.parent()?.into()))
}

/// The content of `.debug_frame`. No server is asked, since stacks cannot wait for one.
pub(super) fn frame_section(file: &Elf) -> Option<Vec<u8>> {
    let read = |holder: &File| {
        let mut bytes_left = MAX_BYTES;
        let read = |elf: &Parsed<'_>| {
            section(elf, SectionId::DebugFrame, (Purpose::Names, false), &mut bytes_left)
        };
        Some(with_parsed(holder, read).ok()?.ok()?.to_vec()).filter(|data| !data.is_empty())
    };
    read(&file.file).or_else(|| read(&holder(file, &mut Debuginfod::default(), &mut Vec::new())?.0))
}

pub(in crate::symbols) struct DebugInfo {
    file: Arc<Elf>,
    purpose: Purpose,
    dwarf: Arc<Dwarf>,
    context: Context<Bytes>,
    package: Option<DwarfPackage<Bytes>>,
    lacks_split_part: bool,
    scopes: Scopes,
}

impl DebugInfo {
    pub(in crate::symbols) fn find(
        file: &Arc<Elf>,
        purpose: Purpose,
        servers: &mut Debuginfod,
        problems: &mut Vec<String>,
    ) -> Option<Self> {
        let holder = holder(file, servers, problems)?;
        let shared = shared_part::find(file, &holder, servers, problems);
        let read = || {
            let mut dwarf = load(&holder.0, purpose, false)?;
            if let Some(shared) = shared {
                dwarf.set_sup(load(&shared, purpose, false)?);
            }
            let package = open_regular(&under(&file.root, &file.path.with_added_extension("dwp")));
            let mut bytes_left = purpose.most_bytes();
            let read_package = |elf: &Parsed<'_>| {
                DwarfPackage::load(
                    |id| section(elf, id, (purpose, true), &mut bytes_left),
                    bytes(&[]),
                )
            };
            let package = package.ok().map(|it| with_parsed(&it, read_package)).transpose()?;
            let (dwarf, package) = (Arc::new(dwarf), package.transpose()?);
            let context = Context::from_arc_dwarf(Arc::clone(&dwarf))?;
            anyhow::Ok(Self {
                file: Arc::clone(file),
                purpose,
                dwarf,
                context,
                package,
                lacks_split_part: false,
                scopes: Scopes::default(),
            })
        };
        let complain = |error: &anyhow::Error| {
            problems.push(format!("the debug information of {} is ignored: {error:#}", file.name));
        };
        read().inspect_err(complain).ok()
    }

    /// Whether an upgrade has put that file in the place of its own.
    pub(in crate::symbols) fn is_replaced_by(&self, other: &Elf) -> bool {
        self.file.path == other.path && self.file.is_obsolete() && !other.is_obsolete()
    }

    /// The part that a unit has left in another file. `path` is where the compiler wrote it.
    fn split_part(&self, id: DwoId, path: &Path) -> Option<Dwarf> {
        if let Some(Ok(Some(part))) = self.package.as_ref().map(|it| it.find_cu(id, &self.dwarf)) {
            return checked(part).ok();
        }
        let beside = self.file.path.with_file_name(path.file_name()?);
        [path, &beside].into_iter().find_map(|path| {
            let mut part =
                load(&open_regular(&under(&self.file.root, path)).ok()?, self.purpose, true)
                    .ok()?;
            part.make_dwo(&self.dwarf);
            let mut headers = part.units();
            let mut units = std::iter::from_fn(|| part.unit(headers.next().ok()??).ok());
            units.any(|unit| unit.dwo_id == Some(id)).then_some(part)
        })
    }

    /// Innermost first.
    pub(in crate::symbols) fn functions_at(
        &mut self,
        address: u64,
        problems: &mut Vec<String>,
    ) -> Vec<SourceFunction> {
        let mut lookup = self.context.find_frames(address);
        let frames = loop {
            let (load, continuation) = match lookup {
                LookupResult::Output(frames) => break frames,
                LookupResult::Load { load, continuation } => (load, continuation),
            };
            let SplitDwarfLoad { dwo_id, comp_dir, path, .. } = load;
            let part = self.split_part(dwo_id, &split_path(comp_dir, path));
            if part.is_none() && !std::mem::replace(&mut self.lacks_split_part, true) {
                let name = &self.file.name;
                problems.push(format!(
                    "stacks lack inlined functions of {name}; put its .dwo files, or {name}.dwp, beside it"
                ));
            }
            lookup = continuation.resume(part.map(Arc::new));
        };
        let Ok(mut frames) = frames else { return Vec::new() };
        let short = |text: &str| text.chars().take(MAX_NAME_CHARS).collect::<String>();
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads();
        let mut name_of = |frame: &addr2line::Frame<'_, Bytes>| {
            let raw = frame.function.as_ref()?.raw_name().ok()?;
            let place = unit.zip(frame.dw_die_offset);
            let whole = place.and_then(|(unit, offset)| self.scopes.whole_name(unit, offset));
            Some(whole.map_or_else(|| display_name(&short(&raw)), |name| short(&name)))
        };
        let function = |frame: addr2line::Frame<'_, Bytes>| SourceFunction {
            name: name_of(&frame),
            line: frame.location.and_then(|it| {
                Some(format!("{}:{}", short(it.file?.rsplit('/').next()?), it.line?))
            }),
        };
        let mut functions: Vec<_> =
            std::iter::from_fn(|| frames.next().ok()?).map(function).collect();
        functions.drain(..functions.len().saturating_sub(MAX_INLINED));
        functions
    }

    /// Those of these symbols that are inlined into another function.
    pub(in crate::symbols) fn inlined_among(&self, symbols: &HashSet<String>) -> BTreeSet<String> {
        let (mut found, wanted) = (BTreeSet::new(), super::inlined::Wanted::new(symbols));
        self.each_unit(
            |_, _| true,
            |units, unit| super::inlined::sweep(units, unit, &wanted, &mut found),
        );
        found
    }

    /// Visits the entries of the functions that start at these addresses.
    pub(in crate::symbols) fn functions_starting_at(
        &self,
        addresses: &BTreeSet<u64>,
        mut visit: impl FnMut(u64, Entry<'_>),
    ) {
        self.each_unit(
            |units, unit| units.has_code_at(unit, addresses),
            |units, unit| units.functions_at(unit, addresses, &mut visit),
        );
    }

    /// Visits the units that are wanted, and the parts that those have left in other files.
    fn each_unit(
        &self,
        is_wanted: impl Fn(&Units<'_>, &Unit<Bytes>) -> bool,
        mut visit: impl for<'a> FnMut(&'a Units<'a>, &'a Unit<Bytes>),
    ) {
        let units = Units::of(&self.dwarf);
        for unit in units.own.iter().filter(|unit| is_wanted(&units, unit)) {
            visit(&units, unit);
            let name =
                unit.dwo_name().ok().flatten().and_then(|it| self.dwarf.attr_string(unit, it).ok());
            let path = split_path(unit.comp_dir.clone(), name);
            if let Some(part) = unit.dwo_id.and_then(|id| self.split_part(id, &path)) {
                let mut parts = Units::of(&part);
                parts.own.iter_mut().for_each(|part| part.copy_relocated_attributes(unit));
                parts.own.iter().for_each(|part| visit(&parts, part));
            }
        }
    }
}

fn split_path(folder: Option<Bytes>, name: Option<Bytes>) -> PathBuf {
    [folder, name].iter().flatten().map(|part| OsStr::from_bytes(part.bytes())).collect()
}
