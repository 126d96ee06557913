//! One binary's samples, in the form without branch records that `llvm-bolt -data` reads.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
};

use super::printable;
use crate::analysis::Profile;

/// The binary that `--module` has left, or else the only program.
pub(super) fn module(profile: &Profile) -> Result<&str, String> {
    let leaves = profile.whole.samples.keys().filter_map(|sample| profile.sampling.leaf(*sample));
    // `--module kernel` also leaves the kernel's modules, which are other binaries.
    let named = profile.options().sample_module.as_ref();
    let wanted = leaves.filter(|leaf| {
        leaf.linker_name.is_some() && named.map_or(leaf.is_program, |module| leaf.module == *module)
    });
    match &Vec::from_iter(wanted.map(|leaf| &*leaf.module).collect::<BTreeSet<_>>())[..] {
        [only] => Ok(only),
        [] => Err("no sample is in a named function of the binary\nhelp: trace one that has its symbols with --sample HZ, and name a library with --module".into()),
        several => Err(format!("a BOLT profile is of one binary\nhelp: give `datool report` one of these as --module: {}", several.join(", "))),
    }
}

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let module = module(profile).map_err(io::Error::other)?;
    let mut counts: BTreeMap<(String, u32), u64> = BTreeMap::new();
    for (sample, count) in &profile.whole.samples {
        let Some(leaf) = profile.sampling.leaf(*sample).filter(|leaf| leaf.module == module) else {
            continue;
        };
        let Some(name) = &leaf.linker_name else { continue };
        // BOLT tells local symbols of one name apart by a number.
        let number = leaf.local_number.map(|number| format!("/{number}")).unwrap_or_default();
        let name = printable(name).replace('\\', "\\\\").replace(' ', "\\ ") + &number;
        *counts.entry((name, sample.offset_bytes)).or_default() += count;
    }
    writeln!(out, "no_lbr cpu-clock")?;
    counts
        .iter()
        .try_for_each(|((name, offset), count)| writeln!(out, "1 {name} {offset:x} {count}"))
}
