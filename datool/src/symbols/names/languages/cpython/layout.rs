//! Where each version of CPython keeps what datool reads.
//!
//! From 3.13 on, the interpreter's file says so itself, in the `_Py_DebugOffsets` at the start of `_PyRuntime`.
//! The older versions have tables here, which a test holds against their headers.

use datool_common::PythonOffsets;

/// How the frames tell where C has entered the evaluation loop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Entries {
    /// Each call of a Python function is a call of the loop.
    EveryFrame,
    /// The first frame of each call of the loop has a flag.
    Flagged,
    /// Each call of the loop begins with a frame of its own, which runs no function.
    Shim,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Layout {
    /// The 11 of 3.11.
    pub(super) minor: u8,
    pub(super) walk: PythonOffsets,
    pub(super) runtime_interpreters: u32,
    /// The name with those of its classes, where the version has that.
    pub(super) code_full_name: u32,
    pub(super) code_lines: u32,
    /// Zero where a frame has an index into its bytecode, and not a pointer.
    pub(super) code_bytecode: u32,
    /// Where the characters are in a string that has only ASCII, and in any other.
    pub(super) ascii_characters: u32,
    pub(super) other_characters: u32,
}

/// These are the same in all the versions.
pub(super) const OBJECT_TYPE: u64 = 8;
pub(super) const OBJECT_LENGTH: u64 = 16;
const STRING_HASH: u32 = 24;
pub(super) const STRING_STATE: u64 = 32;
pub(super) const BYTES_CONTENT: u64 = 32;

const V3_9: Layout = Layout {
    minor: 9,
    walk: PythonOffsets {
        interpreter_next: 0,
        interpreter_threads: 8,
        interpreter_collecting: 816,
        thread_next: 8,
        thread_interpreter: 16,
        thread_id: 176,
        thread_frame: 24,
        has_c_frames: 0,
        c_frame_frame: 0,
        frame_previous: 24,
        frame_code: 32,
        frame_instruction: 104,
        frame_owner: 0,
        code_file: 104,
        code_name: 112,
        code_first_line: 40,
        string_hash: STRING_HASH,
    },
    runtime_interpreters: 32,
    code_full_name: 112,
    code_lines: 120,
    code_bytecode: 0,
    ascii_characters: 48,
    other_characters: 72,
};

const V3_10: Layout =
    Layout { minor: 10, walk: PythonOffsets { frame_instruction: 96, ..V3_9.walk }, ..V3_9 };

const V3_11: Layout = Layout {
    minor: 11,
    walk: PythonOffsets {
        interpreter_threads: 16,
        interpreter_collecting: 848,
        thread_id: 152,
        thread_frame: 56,
        has_c_frames: 1,
        c_frame_frame: 8,
        frame_previous: 48,
        frame_instruction: 56,
        frame_owner: 68,
        code_file: 112,
        code_name: 120,
        code_first_line: 72,
        ..V3_9.walk
    },
    runtime_interpreters: 40,
    code_full_name: 128,
    code_lines: 136,
    code_bytecode: 184,
    ..V3_9
};

const V3_12: Layout = Layout {
    minor: 12,
    walk: PythonOffsets {
        interpreter_threads: 72,
        interpreter_collecting: 312,
        thread_id: 136,
        c_frame_frame: 0,
        frame_previous: 8,
        frame_code: 0,
        frame_owner: 70,
        code_first_line: 68,
        ..V3_11.walk
    },
    code_bytecode: 192,
    ascii_characters: 40,
    other_characters: 56,
    ..V3_11
};

/// So much of `_PyRuntime` holds the offsets.
pub(super) const DEBUG_OFFSETS_BYTES: u64 = 1024;

impl Layout {
    /// `runtime` is the start of `_PyRuntime`. `None` for a version or a build that datool does not know.
    pub(super) fn of(minor: u8, runtime: &[u8]) -> Option<Self> {
        match minor {
            9 => Some(V3_9),
            10 => Some(V3_10),
            11 => Some(V3_11),
            12 => Some(V3_12),
            13 | 14 => Self::from_debug_offsets(minor, runtime.strip_prefix(b"xdebugpy")?),
            _ => None,
        }
    }

    fn from_debug_offsets(minor: u8, words: &[u8]) -> Option<Self> {
        const COOKIE_BYTES: usize = 8;
        // Takes the place of a field of `_Py_DebugOffsets` in 3.13 and in 3.14.
        let at = |in_13: usize, in_14: usize| {
            let place = if minor == 13 { in_13 } else { in_14 } - COOKIE_BYTES;
            let value = u64::from_le_bytes(*words.get(place..)?.first_chunk()?);
            u16::try_from(value).ok().map(u32::from)
        };
        // Without the GIL, each thread runs its own copy of the bytecode.
        let is_free_threaded = at(16, 16)? != 0;
        let layout = Self {
            minor,
            walk: PythonOffsets {
                interpreter_next: at(64, 64)?,
                interpreter_threads: at(72, 72)?,
                interpreter_collecting: at(80, 88)? + at(576, 656)?,
                thread_next: at(168, 192)?,
                thread_interpreter: at(176, 200)?,
                thread_id: at(192, 216)?,
                thread_frame: at(184, 208)?,
                has_c_frames: 0,
                c_frame_frame: 0,
                frame_previous: at(232, 256)?,
                frame_code: at(240, 264)?,
                frame_instruction: at(248, 272)?,
                frame_owner: at(264, 288)?,
                code_file: at(280, 320)?,
                code_name: at(288, 328)?,
                code_first_line: at(312, 352)?,
                string_hash: STRING_HASH,
            },
            runtime_interpreters: at(40, 40)?,
            code_full_name: at(296, 336)?,
            code_lines: at(304, 344)?,
            code_bytecode: at(344, 384)?,
            ascii_characters: at(560, 640)?,
            other_characters: at(560, 640)? + 16,
        };
        Some(layout).filter(|_| !is_free_threaded)
    }

    pub(super) fn entries(&self) -> Entries {
        match self.minor {
            ..=10 => Entries::EveryFrame,
            11 => Entries::Flagged,
            _ => Entries::Shim,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// Prints the version, and then the offsets in the order of [`numbers`].
    const PROGRAM: &str = r#"
        #define Py_BUILD_CORE
        #include <Python.h>
        #include <stddef.h>
        #include <frameobject.h>
        #include <internal/pycore_runtime.h>
        #include <internal/pycore_interp.h>
        #if PY_MINOR_VERSION < 11
        #define SINCE_11(new, old) old
        #else
        #include <internal/pycore_frame.h>
        #define SINCE_11(new, old) new
        #endif
        #if PY_MINOR_VERSION == 9
        #define co_linetable co_lnotab
        #elif PY_MINOR_VERSION == 11
        #define owner is_entry
        #endif
        #define FRAME(new, old) SINCE_11(offsetof(_PyInterpreterFrame, new), offsetof(PyFrameObject, old))
        #define CODE(field) offsetof(PyCodeObject, field)
        #define THREAD(field) offsetof(PyThreadState, field)
        #define INTERPRETER(field) offsetof(PyInterpreterState, field)
        int main(void) {
            size_t numbers[] = {
                PY_MINOR_VERSION, INTERPRETER(next), INTERPRETER(SINCE_11(threads.head, tstate_head)),
                INTERPRETER(gc.collecting), THREAD(next), THREAD(interp), THREAD(thread_id),
                THREAD(SINCE_11(cframe, frame)), SINCE_11(1, 0), SINCE_11(offsetof(_PyCFrame, current_frame), 0),
                FRAME(previous, f_back), FRAME(f_code, f_code), FRAME(prev_instr, f_lasti),
                SINCE_11(offsetof(_PyInterpreterFrame, owner), 0), CODE(co_filename), CODE(co_name),
                CODE(co_firstlineno), offsetof(PyASCIIObject, hash), offsetof(_PyRuntimeState, interpreters.head),
                CODE(SINCE_11(co_qualname, co_name)), CODE(co_linetable), SINCE_11(CODE(co_code_adaptive), 0),
                sizeof(PyASCIIObject), sizeof(PyCompactUnicodeObject),
            };
            for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++) {
                printf("%zu ", numbers[index]);
            }
        }"#;

    fn numbers(layout: Layout) -> Vec<u32> {
        let walk: [u32; 17] = zerocopy::transmute!(layout.walk);
        let Layout { runtime_interpreters, code_full_name, code_lines, code_bytecode, .. } = layout;
        let others = [runtime_interpreters, code_full_name, code_lines, code_bytecode];
        let strings = [layout.ascii_characters, layout.other_characters];
        [&[layout.minor.into()], &walk[..], &others, &strings].concat()
    }

    /// `DATOOL_PYTHON_HEADERS` lists other folders than Debian's, with colons between them.
    #[test]
    fn the_tables_agree_with_the_headers() {
        let folders = std::env::var("DATOOL_PYTHON_HEADERS");
        for headers in folders.as_deref().unwrap_or("/usr/include/python3.11").split(':') {
            let folder = tempfile::tempdir().unwrap();
            std::fs::write(folder.path().join("offsets.c"), PROGRAM).unwrap();
            let script = format!("cc -I{headers} -I{headers}/internal offsets.c && ./a.out");
            let output = Command::new("sh").args(["-c", &script]).current_dir(&folder).output();
            let output = output.unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            let text = String::from_utf8_lossy(&output.stdout);
            let theirs =
                Vec::from_iter(text.split_whitespace().map(|it| it.parse::<u32>().unwrap()));
            assert_eq!(numbers(Layout::of(theirs[0] as u8, &[]).unwrap()), theirs, "{headers}");
        }
    }
}
