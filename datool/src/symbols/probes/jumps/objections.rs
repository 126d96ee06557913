//! The reasons for which all of a file keeps breakpoints.

use crate::{
    session::CaptureSpec,
    symbols::{
        code::{Refusal, Unwinding},
        elf::Elf,
        probes::hazards,
        process::{image::Image, libraries::is_named},
    },
};

/// `image` is that of a command which is about to start.
pub(in crate::symbols::probes) fn against_jumps(
    spec: &CaptureSpec,
    image: &Image,
    file: &Elf,
) -> Option<Refusal> {
    let is_program = image.program().is_some_and(|program| program.id == file.id);
    let is_linker = |module: &Elf| is_named(&module.name, "ld-linux-x86-64");
    let is_loaded = image.modules.iter().any(|module| module.id == file.id);
    let has_linker = |module: &Elf| module.dynamic.needed.iter().any(|name| name == "libc.so.6");
    // One that it may merely get is no objection: then no call moves.
    let may_have_shadow_stack = image.has_shadow_stack
        || (own_modules(image).any(|module| module.dynamic.imports.contains("arch_prctl"))
            && hazards::has_cpu_flag("user_shstk") != Some(false));
    let objections = [
        (!has_usable_clock(), "the kernel does not trust this machine's time-stamp counter"),
        (!spec.counters.is_empty(), "only the kernel can read --counters"),
        (file.is_go, "Go's runtime must know every instruction that it interrupts"),
        (may_have_shadow_stack, "the process may have a shadow stack"),
        (image.program().is_some_and(|it| it.is_set_id()), "the program is set-uid or set-gid"),
        (!is_loaded, "its file is not loaded as the command starts"),
        (!is_program && spec.is_unscoped(), "under -f, other programs may share its library"),
        (
            !is_program && uses(image, &["dlmopen"]),
            "the program may load a second copy of its library",
        ),
        (is_linker(file), "the dynamic linker runs before any jump can be written"),
        (
            !is_program && !image.modules.iter().any(|module| has_linker(module)),
            "only glibc's dynamic linker can be followed",
        ),
        (file.dynamic.has_text_relocations, "the dynamic linker changes its code"),
        (file.has_restartable_sequences, "its file has restartable sequences"),
        (may_be_cancelled_in(image, file), "a thread may be cancelled at any instruction"),
    ];
    objections.into_iter().find_map(|(holds, reason)| holds.then_some(reason))
}

/// The unwinder does not know the stubs, so a thread that is cancelled in one skips its destructors. That
/// can happen around libc's blocking calls, and anywhere once the thread has asked for it.
fn may_be_cancelled_in(image: &Image, file: &Elf) -> bool {
    let has_libc =
        is_named(&file.name, "libc") || (file.is_program && file.dynamic.needed.is_empty());
    let has_destructors = own_modules(image).any(|module| module.has_exception_tables);
    uses(image, &["pthread_cancel"])
        && (has_libc || (has_destructors && uses(image, &["pthread_setcanceltype"])))
}

/// Ada, gccgo and some C++ throw from a signal handler, and a handler can end its thread. The unwinder must
/// then know the instruction that was interrupted, and it knows none in a stub.
pub(super) fn unwinding_from_handlers(image: &Image) -> Unwinding {
    if uses(image, &["__gnat_personality_v0", "__gnat_initialize", "__gccgo_personality_v0"]) {
        return Unwinding::Anywhere;
    }
    // With nothing to catch an exception and no destructor, it does no harm if the unwinder stops early.
    if !own_modules(image).any(|module| module.has_exception_tables) {
        return Unwinding::Never;
    }
    // The handler that is found may only be a part of one that lies in another module.
    let can_throw = uses(image, &["__cxa_throw"]) && uses(image, &["sigaction", "signal"]);
    let least = if can_throw { Unwinding::AtFaults } else { Unwinding::Never };
    match own_modules(image).map(Unwinding::of).max().unwrap_or(Unwinding::Never) {
        // With a stack of its own, a handler survives an overflow, which any probe may be the one to cause.
        Unwinding::AtFaults if uses(image, &["sigaltstack"]) => Unwinding::Anywhere,
        found => found.max(least),
    }
}

pub(super) fn against_stubs(unwinding: Unwinding) -> Option<Refusal> {
    (unwinding == Unwinding::Anywhere)
        .then_some("a signal handler may throw, or end its thread, at any instruction")
}

/// Whether the program or a library of its own imports one of these, or has it linked in.
fn uses(image: &Image, names: &[&str]) -> bool {
    own_modules(image).any(|module| {
        let linked_in = module.dynamic.needed.is_empty().then(|| &module.table().symbols);
        names.iter().any(|name| module.dynamic.imports.contains(*name))
            || linked_in.into_iter().flatten().any(|symbol| names.contains(&&*symbol.symbol))
    })
}

fn own_modules(image: &Image) -> impl Iterator<Item = &Elf> {
    image.modules.iter().map(|module| &**module).filter(|it| !hazards::is_runtime_library(it))
}

/// The kernel offers it as a clock only if it ticks evenly, and alike on all CPUs.
fn has_usable_clock() -> bool {
    let clocks = std::fs::read_to_string(
        "/sys/devices/system/clocksource/clocksource0/available_clocksource",
    );
    clocks.is_ok_and(|text| text.split_whitespace().any(|clock| clock == "tsc"))
        && hazards::has_cpu_flag("rdtscp") == Some(true)
}
