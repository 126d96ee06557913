//! Answers questions from a file's DWARF, wherever that is kept: in the file or in a debug file, with the
//! parts that `dwz` has moved to a shared file, and those that `-gsplit-dwarf` has left in `.dwo` and
//! `.dwp` files.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsStr,
    fs::File,
    os::unix::ffi::OsStrExt as _,
    path::{Path, PathBuf},
    sync::Arc,
};

use addr2line::{Context, Frame, Location, LookupContinuation as _, LookupResult, SplitDwarfLoad};
use anyhow::Result;
use gimli::{DwarfPackage, DwoId, Unit, UnitRef};

use super::{
    Debuginfod, Elf,
    dwarf::{self, Bytes, Dwarf, Purpose},
    entries::{Entry, Units},
    inlined::{self, Wanted},
    open_regular,
    scopes::Scopes,
    shared_part, under,
};
use crate::{event::SourceFunction, symbols::display_name};

/// An address gets at most this many functions. The outermost are kept.
const MAX_INLINED: usize = 64;
const MAX_NAME_CHARS: usize = 4096;

pub(in crate::symbols) struct DebugInfo {
    file: Arc<Elf>,
    purpose: Purpose,
    dwarf: Arc<Dwarf>,
    context: Context<Bytes>,
    package: Option<DwarfPackage<Bytes>>,
    /// Whether a missing `.dwo` file has been reported.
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
        let holder = dwarf::holder(file, servers, problems)?;
        let shared = shared_part::find(file, &holder, servers, problems);
        match Self::load(file, purpose, &holder.0, shared) {
            Ok(info) => Some(info),
            Err(error) => {
                problems
                    .push(format!("the debug information of {} is ignored: {error:#}", file.name));
                None
            }
        }
    }

    fn load(
        file: &Arc<Elf>,
        purpose: Purpose,
        holder: &File,
        shared: Option<File>,
    ) -> Result<Self> {
        let mut dwarf = dwarf::load(holder, purpose, false)?;
        if let Some(shared) = shared {
            dwarf.set_sup(dwarf::load(&shared, purpose, false)?);
        }
        let package_path = under(&file.root, &file.path.with_added_extension("dwp"));
        let package = match open_regular(&package_path) {
            Ok(package_file) => Some(dwarf::load_package(&package_file, purpose)?),
            Err(_) => None,
        };
        let dwarf = Arc::new(dwarf);
        let context = Context::from_arc_dwarf(Arc::clone(&dwarf))?;
        Ok(Self {
            file: Arc::clone(file),
            purpose,
            dwarf,
            context,
            package,
            lacks_split_part: false,
            scopes: Scopes::default(),
        })
    }

    /// Whether an upgrade has put `other` in the place of the file that this DWARF describes.
    pub(in crate::symbols) fn is_replaced_by(&self, other: &Elf) -> bool {
        self.file.path == other.path && self.file.is_obsolete() && !other.is_obsolete()
    }

    /// The part that a unit has left in another file. `path` is where the compiler wrote it.
    fn split_part(&self, id: DwoId, path: &Path) -> Option<Dwarf> {
        if let Some(package) = &self.package
            && let Ok(Some(part)) = package.find_cu(id, &self.dwarf)
        {
            return dwarf::checked(part).ok();
        }
        let beside = self.file.path.with_file_name(path.file_name()?);
        self.load_dwo(id, path).or_else(|| self.load_dwo(id, &beside))
    }

    /// Loads the `.dwo` file at `path`, if it has the unit with this id.
    fn load_dwo(&self, id: DwoId, path: &Path) -> Option<Dwarf> {
        let file = open_regular(&under(&self.file.root, path)).ok()?;
        let mut part = dwarf::load(&file, self.purpose, true).ok()?;
        part.make_dwo(&self.dwarf);
        let mut headers = part.units();
        while let Ok(Some(header)) = headers.next() {
            if part.unit(header).ok()?.dwo_id == Some(id) {
                return Some(part);
            }
        }
        None
    }

    /// The function at an address and those inlined into it there, innermost first.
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
            if part.is_none() && !self.lacks_split_part {
                self.lacks_split_part = true;
                let name = &self.file.name;
                problems.push(format!(
                    "stacks lack inlined functions of {name}; put its .dwo files, or {name}.dwp, beside it"
                ));
            }
            lookup = continuation.resume(part.map(Arc::new));
        };
        let Ok(mut frames) = frames else { return Vec::new() };
        let unit = self.context.find_dwarf_and_unit(address).skip_all_loads();
        let mut functions = Vec::new();
        while let Ok(Some(frame)) = frames.next() {
            functions.push(SourceFunction {
                name: function_name(&frame, unit, &mut self.scopes),
                line: frame.location.and_then(file_and_line),
            });
        }
        functions.drain(..functions.len().saturating_sub(MAX_INLINED));
        functions
    }

    /// The members of `symbols` that are inlined into another function.
    pub(in crate::symbols) fn inlined_among(&self, symbols: &HashSet<String>) -> BTreeSet<String> {
        let wanted = Wanted::new(symbols);
        let mut found = BTreeSet::new();
        self.each_unit(|_, _| true, |units, unit| inlined::sweep(units, unit, &wanted, &mut found));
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
        for unit in &units.own {
            if !is_wanted(&units, unit) {
                continue;
            }
            visit(&units, unit);
            let Some(part) = self.split_part_of(unit) else { continue };
            let mut split_units = Units::of(&part);
            for split_unit in &mut split_units.own {
                split_unit.copy_relocated_attributes(unit);
            }
            for split_unit in &split_units.own {
                visit(&split_units, split_unit);
            }
        }
    }

    fn split_part_of(&self, unit: &Unit<Bytes>) -> Option<Dwarf> {
        let id = unit.dwo_id?;
        let name = match unit.dwo_name() {
            Ok(Some(attribute)) => self.dwarf.attr_string(unit, attribute).ok(),
            _ => None,
        };
        self.split_part(id, &split_path(unit.comp_dir.clone(), name))
    }
}

/// The name to show for a frame of `unit`.
fn function_name(
    frame: &Frame<'_, Bytes>,
    unit: Option<UnitRef<'_, Bytes>>,
    scopes: &mut Scopes,
) -> Option<String> {
    let raw_name = frame.function.as_ref()?.raw_name().ok()?;
    if let Some(unit) = unit
        && let Some(offset) = frame.dw_die_offset
        && let Some(whole_name) = scopes.whole_name(unit, offset)
    {
        return Some(shortened(&whole_name));
    }
    Some(display_name(&shortened(&raw_name)))
}

/// A location as `main.c:12`.
fn file_and_line(location: Location<'_>) -> Option<String> {
    let file_name = location.file?.rsplit('/').next()?;
    Some(format!("{}:{}", shortened(file_name), location.line?))
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_NAME_CHARS).collect()
}

fn split_path(folder: Option<Bytes>, name: Option<Bytes>) -> PathBuf {
    [folder, name].iter().flatten().map(|part| OsStr::from_bytes(part.bytes())).collect()
}
