//! The marks that say what a file does to its own code as it starts, and what it allows the C library to do.

use memchr::memmem;
use object::{
    LittleEndian, Object as _, ObjectSection as _, ObjectSymbol as _,
    elf::{GNU_PROPERTY_X86_FEATURE_1_AND, GNU_PROPERTY_X86_FEATURE_1_SHSTK},
    read::elf::{ProgramHeader as _, Sym as _},
};

use super::{Parsed, symbol::names_in};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::symbols) enum StartUpWork {
    /// It was made with BOLT's `-hugify`, whose code makes its system calls itself.
    MovesToHugePages,
    /// It compares a hash of its code in memory with a stored one, as FIPS 140 demands.
    ChecksItsCode,
}

/// The ends of names that only such a check defines, in BoringSSL and AWS-LC, in OpenSSL's FIPS module 2.0,
/// and in wolfCrypt.
const SELF_TEST_SYMBOLS: [&str; 6] = [
    "BORINGSSL_bcm_text_start",
    "BORINGSSL_integrity_test",
    "FIPS_incore_fingerprint",
    "FIPS_text_start",
    "wolfCrypt_FIPS_first",
    "wolfCrypt_GetCoreHash_fips",
];

/// What BoringSSL calls its check. A stripped file still has that.
const SELF_TEST_TEXT: &str = "FIPS integrity test";

pub(super) fn work(elf: &Parsed<'_>, options: &str) -> Option<StartUpWork> {
    let has = |section: &str, text: &str| {
        let bytes = elf.section_by_name(section).and_then(|section| section.data().ok());
        bytes.is_some_and(|bytes| memmem::find(bytes, text.as_bytes()).is_some())
    };
    // The note has BOLT's command line.
    if has(".note.bolt_info", "-hugify") {
        return Some(StartUpWork::MovesToHugePages);
    }
    // Every newer Go program can check itself, and does so only if a setting or its build says so.
    let is_go_in_fips_mode = elf.section_by_name(".go.fipsinfo").is_some()
        && (options.contains("fips140=on") || has(".go.buildinfo", "fips140=on"));
    (is_go_in_fips_mode || defines_self_test(elf) || has(".rodata", SELF_TEST_TEXT))
        .then_some(StartUpWork::ChecksItsCode)
}

fn defines_self_test(elf: &Parsed<'_>) -> bool {
    let tables = [
        (elf.symbols(), elf.elf_symbol_table()),
        (elf.dynamic_symbols(), elf.elf_dynamic_symbol_table()),
    ];
    tables.into_iter().any(|(symbols, table)| {
        let names = names_in(elf, table.string_section());
        symbols
            .filter(|symbol| !symbol.is_undefined())
            .filter_map(|symbol| symbol.elf_symbol().name(LittleEndian, names).ok())
            .any(|name| SELF_TEST_SYMBOLS.iter().any(|mark| name.ends_with(mark.as_bytes())))
    })
}

/// `None` if its notes say nothing of that.
pub(super) fn allows_shadow_stack(elf: &Parsed<'_>) -> Option<bool> {
    for header in elf.elf_program_headers() {
        let Ok(Some(notes)) = header.notes(LittleEndian, elf.data()) else { continue };
        let properties = notes.flatten().filter_map(|note| note.gnu_properties(LittleEndian));
        for property in properties.flatten().flatten() {
            if property.pr_type() == GNU_PROPERTY_X86_FEATURE_1_AND {
                let features = property.data_u32(LittleEndian).ok()?;
                return Some(features & GNU_PROPERTY_X86_FEATURE_1_SHSTK != 0);
            }
        }
    }
    None
}
