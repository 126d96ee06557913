//! Decides where a return trampoline, or a probe on some instruction, could harm the target.
//!
//! A uretprobe replaces the return address on the stack. Whatever reads that address, or moves or
//! leaves the stack, then goes wrong, usually fatally. Probes on a function's own exits change no
//! stack, so any doubt is settled in their favour.

use std::sync::LazyLock;

use crate::symbols::{
    code::{self, Refusal},
    elf::Elf,
    process::{image::Image, libraries::is_named},
};

/// What a module can do if it imports or contains one of these.
const SIGNS: [(&str, &[&str]); 8] = [
    (
        "may unwind its stack",
        &[
            "__gxx_personality_v0",
            "__gcc_personality_v0",
            "rust_eh_personality",
            "__cxa_throw",
            "_Unwind_RaiseException",
            "_Unwind_Resume",
            "pthread_cancel",
            "pthread_exit",
            "thrd_exit",
        ],
    ),
    (
        "may switch stacks",
        &["swapcontext", "setcontext", "makecontext", "jump_fcontext", "sigaltstack"],
    ),
    ("may longjmp", &["longjmp", "_longjmp", "siglongjmp", "__longjmp_chk"]),
    (
        "may walk its stack",
        &[
            "backtrace",
            "_Unwind_Backtrace",
            "unw_backtrace",
            "mcount",
            "_mcount",
            "__fentry__",
            "__asan_init",
            "__tsan_init",
            "__cyg_profile_func_enter",
        ],
    ),
    ("may load code that was not checked", &["dlopen", "dlmopen", "dlsym", "dlvsym"]),
    // From Linux 6.11 a trampoline makes a system call, which a filter may punish.
    ("may install a seccomp filter", &["prctl", "seccomp_load", "syscall"]),
    ("may turn on a shadow stack", &["arch_prctl"]),
    (
        EXECUTES,
        &[
            "execve", "execv", "execvp", "execvpe", "execl", "execlp", "execle", "fexecve",
            "execveat",
        ],
    ),
];

/// Matters only for probes in libraries, which the next program may share.
const EXECUTES: &str = "may run another program";

/// These can do all of the above, but only when some other module asks them to.
const RUNTIME_LIBRARIES: [&str; 17] = [
    "ld",
    "ld-linux-x86-64",
    "ld-linux-aarch64",
    "libc",
    "libm",
    "libpthread",
    "libdl",
    "librt",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libc++abi",
    "libjemalloc",
    "libtcmalloc",
    "libtcmalloc_minimal",
    "libmimalloc",
    "libmvec",
];

/// Functions that get no probe with either method. Most have no ordinary pair of entry and exit.
const UNTOUCHABLE: [(Refusal, &[&str]); 6] = [
    (
        "it is one of V8's builtins, which V8 copies, and a breakpoint in the copy would kill it",
        &["Builtins_*", "v8_Default_embedded_blob_*"],
    ),
    (
        "it is not entered by a call",
        &[
            "_start",
            "__restore_rt",
            "__restore",
            "__start_context",
            "__startcontext",
            "_dl_start_user",
            "mcount",
            "_mcount",
            "__fentry__",
        ],
    ),
    (
        "it returns twice",
        &[
            "setjmp",
            "_setjmp",
            "sigsetjmp",
            "__sigsetjmp",
            "getcontext",
            "vfork",
            "__vfork",
            "clone",
            "__clone",
            "clone3",
            "__clone3",
        ],
    ),
    (
        "it returns on another stack or in another frame",
        &[
            "longjmp",
            "_longjmp",
            "siglongjmp",
            "__longjmp",
            "__longjmp_chk",
            "____longjmp_chk",
            "swapcontext",
            "setcontext",
            "jump_fcontext",
            "ontop_fcontext",
        ],
    ),
    (
        "it is part of the unwinder",
        &["_Unwind_*", "__cxa_throw", "__cxa_rethrow", "__gxx_personality_v0"],
    ),
    ("it is part of the dynamic linker's lazy binding", &["_dl_runtime_*"]),
];

pub(in crate::symbols) fn is_runtime_library(file: &Elf) -> bool {
    !file.is_program && RUNTIME_LIBRARIES.iter().any(|name| is_named(&file.name, name))
}

pub(in crate::symbols) fn why_untouchable(symbol: &str) -> Option<Refusal> {
    let matches = |name: &&str| {
        name.strip_suffix('*').map_or(symbol == *name, |prefix| symbol.starts_with(prefix))
    };
    UNTOUCHABLE.iter().find(|(_, names)| names.iter().any(matches)).map(|(reason, _)| *reason)
}

/// Why functions in `file` must get no trampoline in this process, if there is a reason.
pub(in crate::symbols) fn of_process(image: &Image, file: &Elf) -> Option<String> {
    if !image.modules.iter().any(|module| module.id == file.id) {
        return Some("the program that will load it was not checked".into());
    }
    if image.has_seccomp_filter {
        return Some("the process has a seccomp filter".into());
    }
    if image.has_shadow_stack || may_get_shadow_stack(image) {
        return Some("the process has a shadow stack".into());
    }
    let own_code =
        image.modules.iter().filter(|module| module.id == file.id || !is_runtime_library(module));
    own_code
        .filter_map(|module| {
            Some(format!("{} {}", module.name, of_module(module, !file.is_program)?))
        })
        .next()
        .or_else(|| {
            image.has_unchecked_code.then(|| "the process has code that was not checked".into())
        })
}

fn of_module(module: &Elf, probes_library: bool) -> Option<&'static str> {
    if module.is_go {
        return Some("is Go, which moves stacks");
    }
    if module.has_exception_tables {
        return Some(SIGNS[0].0);
    }
    if module.dynamic.needed.is_empty() && module.is_program {
        return Some("is linked statically, so what it uses is unknown");
    }
    let has = |names: &[&str]| {
        names.iter().any(|name| module.dynamic.imports.contains(*name))
            || module.table().symbols.iter().any(|symbol| names.contains(&symbol.symbol.as_str()))
    };
    SIGNS
        .iter()
        .find(|(sign, names)| (probes_library || *sign != EXECUTES) && has(names))
        .map(|(sign, _)| *sign)
        .or_else(|| code::may_switch_stacks(module).then_some(SIGNS[1].0))
}

/// Whether a tail call to an unknown place could reach code that looks at its return address.
pub(in crate::symbols) fn has_return_address_reader(image: &Image) -> bool {
    image
        .modules
        .iter()
        .any(|module| !is_runtime_library(module) && code::has_return_address_reader(module))
}

/// Whether a probe on a `call` could kill: older kernels push its return address on only one of
/// the two stacks. `reaches_others` is for probes that also go into processes that nobody checked.
pub(in crate::symbols) fn may_have_shadow_stack(image: &Image, reaches_others: bool) -> bool {
    image.has_shadow_stack
        || may_get_shadow_stack(image)
        || (reaches_others && has_cpu_flag("user_shstk") != Some(false))
}

/// Whether a program that is yet to start could be given one. The C library decides that as it starts, by
/// settings that may be anywhere, but only if the CPU and all modules allow it.
pub(super) fn may_get_shadow_stack(image: &Image) -> bool {
    !image.is_running()
        && image.program().is_some()
        && image.modules.iter().all(|module| module.allows_shadow_stack)
        && has_cpu_flag("user_shstk") != Some(false)
}

/// By its name in `/proc/cpuinfo`, which is slow to read on a machine with many CPUs. `None` if that file
/// cannot be read; the caller must then assume the worse.
pub(super) fn has_cpu_flag(flag: &str) -> Option<bool> {
    static TEXT: LazyLock<Option<String>> =
        LazyLock::new(|| std::fs::read_to_string("/proc/cpuinfo").ok());
    Some(TEXT.as_ref()?.split_whitespace().any(|word| word == flag))
}
