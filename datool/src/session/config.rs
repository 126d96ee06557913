//! Reads a config file and tells its two formats apart.

use std::{fs::File, io::Read as _, path::Path};

use super::{
    UsageError,
    legacy_config::LegacyConfig,
    problem::Problem,
    toml_config::{self, Entry},
};

const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_LINE_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq)]
pub(crate) enum Config {
    Toml(Vec<Entry>),
    Legacy(LegacyConfig),
}

impl Config {
    pub(crate) fn read(path: &Path) -> Result<Self, UsageError> {
        Self::read_with(path, Self::parse)
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Problem> {
        match Self::text(bytes)? {
            (text, true) => toml_config::parse(&text).map(Self::Toml),
            (text, false) => LegacyConfig::parse(&text).map(Self::Legacy),
        }
    }

    pub(super) fn read_with<T>(
        path: &Path,
        parse: impl FnOnce(&[u8]) -> Result<T, Problem>,
    ) -> Result<T, UsageError> {
        let name = path.display();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| {
                UsageError(format!("cannot read {name}: {error}\nhelp: give -c a config file"))
            })?;
        if bytes.len() > MAX_FILE_BYTES {
            return Err(UsageError(format!(
                "{name} is larger than a config may be (1 MiB)\nhelp: is it the right file?"
            )));
        }
        parse(&bytes).map_err(|Problem { line, text }| UsageError(format!("{name}:{line}: {text}")))
    }

    /// With whether it is TOML.
    pub(super) fn text(bytes: &[u8]) -> Result<(String, bool), Problem> {
        // A byte-order mark overrides the encoding.
        let text = encoding_rs::UTF_8.decode(bytes).0.replace("\r\n", "\n").replace('\r', "\n");
        for (index, line) in text.lines().enumerate() {
            let text = if line.len() > MAX_LINE_BYTES {
                "the line is longer than 64 KiB\nhelp: split it"
            } else if line.contains('\0') {
                "this is not text\nhelp: save the file as UTF-8"
            } else {
                continue;
            };
            return Err(Problem { line: index + 1, text: text.into() });
        }
        let first =
            text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
        let Some(first) = first else {
            let text =
                "the file has no settings\nhelp: add a line such as `kernel = \"udp_sendmsg\"`";
            return Err(Problem { line: 1, text: text.into() });
        };
        let mark = first.chars().find(|character| matches!(character, '=' | '[' | ','));
        Ok((text, matches!(mark, Some('=' | '['))))
    }
}
