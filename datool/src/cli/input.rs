//! Opens the recordings that commands are given.

use std::{
    fs::File,
    io,
    os::fd::AsFd as _,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};

use crate::{
    analysis::{self, Options, Profile, Timeline},
    event::Sink,
    recording::Source,
    session::LegacyConfig,
};

pub(super) struct Input {
    path: PathBuf,
    source: Source,
}

impl Input {
    /// `-` is stdin. `config` picks the events of tracefs text.
    pub(super) fn open(path: &Path, config: Option<&LegacyConfig>) -> Result<Self> {
        let name = path.display();
        let opened = if path == "-" {
            io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::open(path)
        };
        let file = opened.map_err(|error| {
            anyhow!("cannot read {name}: {error}\nhelp: name a recording, or make one with `sudo datool trace`")
        })?;
        Self::new(file, path, config)
    }

    /// `path` is only for messages.
    pub(super) fn new(file: File, path: &Path, config: Option<&LegacyConfig>) -> Result<Self> {
        let source = Source::new(file, config)
            .map_err(|error| anyhow!("cannot read {}: {error}", path.display()))?;
        Ok(Self { path: path.into(), source })
    }

    pub(super) fn analyse(&mut self, options: &Options) -> Result<Profile> {
        analysis::analyse(options, |sink| self.source.replay(sink))
            .map_err(|error| anyhow!("cannot read {}: {error}", self.path.display()))
    }

    pub(super) fn timeline<'a>(&'a mut self, profile: &'a Profile) -> Timeline<'a> {
        Timeline::new(profile, |sink| self.replay(sink))
    }

    /// For a recording that has been read before.
    pub(super) fn replay(&mut self, sink: &mut dyn Sink) -> io::Result<()> {
        let again = self.source.replay(sink);
        again.map_err(|error| {
            io::Error::other(format!("{} has changed: {error}", self.path.display()))
        })
    }
}
