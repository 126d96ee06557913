//! The functions that are probed only to tell the analysis which frames are still on the stack.

use std::{collections::HashSet, sync::Arc};

use super::hazards;
use crate::symbols::{
    elf::Elf,
    process::{files::Files, image::Image},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::symbols) enum Marker {
    /// Its entry leaves one stack, and its end takes up another.
    SwitchesStacks,
    /// Its entry is the last moment of the frames that it abandons, and the stack position at its
    /// end shows which those were.
    Abandons,
    /// It is called where an exception is caught, which any unwinder leads to.
    Catches,
}

/// Each one, and the imports that lead to it beside its own name.
const MARKERS: [(&str, Marker, &[&str]); 14] = {
    use Marker::*;
    const UNWINDS: &[&str] =
        &["__cxa_throw", "__cxa_begin_catch", "_Unwind_Resume", "_Unwind_RaiseException"];
    [
        ("swapcontext", SwitchesStacks, &[]),
        // On arm64, `swapcontext` ends in it.
        ("setcontext", SwitchesStacks, &["swapcontext"]),
        ("jump_fcontext", SwitchesStacks, &[]),
        ("ontop_fcontext", SwitchesStacks, &[]),
        ("longjmp", Abandons, &[]),
        ("_longjmp", Abandons, &[]),
        ("siglongjmp", Abandons, &[]),
        ("__longjmp_chk", Abandons, &[]),
        ("_Unwind_RaiseException", Abandons, UNWINDS),
        ("_Unwind_Resume", Abandons, &[]),
        ("_Unwind_ForcedUnwind", Abandons, &["pthread_cancel"]),
        ("runtime.gopanic", Abandons, &[]),
        ("runtime.Goexit", Abandons, &[]),
        ("__cxa_begin_catch", Catches, &[]),
    ]
};

/// Those that any of `users` has or imports, each with its file and its address.
pub(in crate::symbols) fn find(
    users: &[Arc<Elf>],
    image: &Image,
    files: &mut Files,
) -> Vec<(Arc<Elf>, u64, Marker)> {
    let (mut seen, mut found) = (HashSet::new(), Vec::new());
    let is_new = |user: &&Arc<Elf>| !hazards::is_runtime_library(user) && seen.insert(user.id);
    for user in users.iter().filter(is_new) {
        let own_image;
        let modules = if image.modules.iter().any(|module| module.id == user.id) {
            &image.modules
        } else {
            own_image = Image::of_file(Arc::clone(user), files);
            &own_image.modules
        };
        for (name, marker, leads) in MARKERS {
            let is_imported =
                leads.iter().chain([&name]).any(|name| user.dynamic.imports.contains(*name));
            let definers = if is_imported { &modules[..] } else { std::slice::from_ref(user) };
            found.extend(definers.iter().find_map(|file| {
                let symbol = file.table().symbols.iter().find(|symbol| symbol.symbol == name)?;
                Some((Arc::clone(file), symbol.address, marker))
            }));
        }
    }
    found
}
