//! Sentinels: probes on `longjmp`, unwinders and context switches. They only tell the analysis which
//! frames are still on the stack.

use std::{collections::HashSet, sync::Arc};

use super::hazards;
use crate::symbols::{
    elf::Elf,
    process::{files::Files, image::Image},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::symbols) enum Sentinel {
    /// A context switch leaves one stack at its entry, and takes up another at its end.
    SwitchesStacks,
    /// A long jump or an unwinder abandons frames. They end at its entry, and the stack position at its
    /// end shows which frames those were.
    Abandons,
    /// The start of a `catch` block, which any unwinder leads to.
    Catches,
}

/// Each sentinel's function, its kind, and the other imports that lead to that function.
const SENTINELS: [(&str, Sentinel, &[&str]); 14] = {
    use Sentinel::*;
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

/// The sentinels that any of `users` defines or imports, each with its file and its address.
pub(in crate::symbols) fn find(
    users: &[Arc<Elf>],
    image: &Image,
    files: &mut Files,
) -> Vec<(Arc<Elf>, u64, Sentinel)> {
    let mut seen = HashSet::new();
    let mut found = Vec::new();
    for user in users {
        if hazards::is_runtime_library(user) || !seen.insert(user.id) {
            continue;
        }
        let own_image;
        let modules = if image.modules.iter().any(|module| module.id == user.id) {
            &image.modules
        } else {
            own_image = Image::of_file(Arc::clone(user), files);
            &own_image.modules
        };
        for (name, sentinel, leads) in SENTINELS {
            let is_imported =
                leads.iter().chain([&name]).any(|name| user.dynamic.imports.contains(*name));
            let definers = if is_imported { &modules[..] } else { std::slice::from_ref(user) };
            for file in definers {
                let symbols = &file.table().symbols;
                if let Some(symbol) = symbols.iter().find(|symbol| symbol.symbol == name) {
                    found.push((Arc::clone(file), symbol.address, sentinel));
                    break;
                }
            }
        }
    }
    found
}
