//! The terminal in its full-screen mode, and its keys.
//!
//! The keys are read here because crossterm's reader waits for the rest of a broken escape sequence,
//! and never returns from a terminal that has hung up.

use std::{
    fs::File,
    io::{self, Read as _, Stdout},
    mem::ManuallyDrop,
    os::fd::AsFd as _,
};

use nix::{
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        signal::{SigSet, Signal, killpg, raise},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::{getpgrp, tcgetpgrp},
};
use ratatui::{
    Terminal,
    backend::CrosstermBackend,
    crossterm::{
        cursor::Show,
        event::KeyCode,
        execute,
        terminal::{
            Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen, disable_raw_mode,
            enable_raw_mode,
        },
    },
};

use crate::{capture::TerminalKeeper, cli::messages, report::live::Screen};

pub(super) struct FullScreen<'a> {
    /// Its own clean-up would panic on a terminal that is gone.
    terminal: ManuallyDrop<Terminal<CrosstermBackend<Stdout>>>,
    keyboard: File,
    /// Those of [`job_signals`], which are blocked meanwhile.
    signals: SignalFd,
    keeper: &'a TerminalKeeper,
    /// False while the job is in the background, where the trace goes on unseen.
    is_taken: bool,
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Keys {
    pub(super) pressed: Vec<KeyCode>,
    /// Ctrl-C.
    pub(super) has_interrupt: bool,
    /// Ctrl-Z.
    has_suspend: bool,
}

impl<'a> FullScreen<'a> {
    pub(super) fn enter(keeper: &'a TerminalKeeper) -> io::Result<Self> {
        let keyboard = File::open("/dev/tty")
            .or_else(|_| io::stdin().as_fd().try_clone_to_owned().map(File::from))?;
        let terminal = ManuallyDrop::new(Terminal::new(CrosstermBackend::new(io::stdout()))?);
        let signals =
            SignalFd::with_flags(&job_signals(), SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
        let mut screen = Self { terminal, keyboard, signals, keeper, is_taken: false };
        messages::hold();
        screen.take_over()?;
        Ok(screen)
    }

    /// Otherwise, changing the terminal's settings would stop us.
    fn is_in_front(&self) -> bool {
        !tcgetpgrp(&self.keyboard).is_ok_and(|front| front != getpgrp())
    }

    fn take_over(&mut self) -> io::Result<()> {
        if self.is_taken || !self.is_in_front() {
            return Ok(());
        }
        self.is_taken = true;
        self.keeper.arm(true);
        // crossterm may believe that the terminal is still raw.
        disable_raw_mode().and_then(|()| enable_raw_mode())?;
        job_signals().thread_block()?;
        // The next drawing must not rely on the last.
        self.terminal.swap_buffers();
        execute!(io::stdout(), EnterAlternateScreen, Clear(ClearType::All))
    }

    fn give_back(&mut self) {
        if std::mem::take(&mut self.is_taken) {
            let _ = self.is_in_front().then(disable_raw_mode);
            let _ = execute!(io::stdout(), LeaveAlternateScreen, Show);
            self.keeper.arm(false);
            let _ = job_signals().thread_unblock();
        }
    }

    pub(super) fn draw(&mut self, screen: &mut Screen) -> io::Result<()> {
        if self.is_taken {
            self.terminal.draw(|frame| screen.draw(frame))?;
        }
        Ok(())
    }

    /// Waits only while the job is stopped.
    pub(super) fn read_keys(&mut self) -> io::Result<Keys> {
        // SIGCONT comes after SIGSTOP, since when a shell has had the terminal.
        if let Some(signal) = self.signals.read_signal()? {
            self.give_back();
            if signal.ssi_signo == Signal::SIGTSTP as u32 {
                raise(Signal::SIGTSTP)?;
            }
        }
        self.take_over()?;
        if !self.is_taken {
            return Ok(Keys::default());
        }
        if poll(&mut [PollFd::new(self.keyboard.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)
            != Ok(1)
        {
            return Ok(Keys::default());
        }
        let mut bytes = [0; 1024];
        let keys = match self.keyboard.read(&mut bytes)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => decode(&String::from_utf8_lossy(&bytes[..count])),
        };
        if keys.has_suspend {
            self.give_back();
            killpg(getpgrp(), Signal::SIGTSTP)?;
        }
        Ok(keys)
    }
}

impl Drop for FullScreen<'_> {
    fn drop(&mut self) {
        self.give_back();
        messages::release();
    }
}

fn job_signals() -> SigSet {
    Signal::SIGTSTP | Signal::SIGCONT
}

/// Does what the terminal would have done with Ctrl-C outside its full-screen mode.
pub(super) fn interrupt_job() {
    let _ = killpg(getpgrp(), Signal::SIGINT);
}

fn decode(mut text: &str) -> Keys {
    let mut keys = Keys::default();
    while let Some(first) = text.chars().next() {
        text = &text[first.len_utf8()..];
        keys.has_interrupt |= first == '\x03';
        keys.has_suspend |= first == '\x1a';
        keys.pressed.extend(match first {
            '\x1b' if text.starts_with(['[', 'O']) => {
                let end = text[1..]
                    .find(|last| ('@'..='~').contains(&last))
                    .map_or(text.len(), |at| at + 2);
                let sequence = &text[1..end];
                text = &text[end..];
                function_key(sequence)
            }
            '\x1b' => Some(KeyCode::Esc),
            '\r' | '\n' => Some(KeyCode::Enter),
            '\t' => Some(KeyCode::Tab),
            '\x7f' | '\x08' => Some(KeyCode::Backspace),
            typed => (!typed.is_control()).then_some(KeyCode::Char(typed)),
        });
    }
    keys
}

fn function_key(sequence: &str) -> Option<KeyCode> {
    Some(match sequence {
        "A" => KeyCode::Up,
        "B" => KeyCode::Down,
        "C" => KeyCode::Right,
        "D" => KeyCode::Left,
        "H" | "1~" | "7~" => KeyCode::Home,
        "F" | "4~" | "8~" => KeyCode::End,
        "5~" => KeyCode::PageUp,
        "6~" => KeyCode::PageDown,
        "P" | "11~" => KeyCode::F(1),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::{KeyCode::*, *};

    #[test]
    fn unknown_and_broken_sequences_are_skipped() {
        let pressed = vec![Char('é'), Up, PageDown, Esc, Char('x'), Down];
        assert_eq!(
            decode("é\x1b[A\x1b[6~\x1b[1;5Z\x1bx\x1bOB\x03\x1b["),
            Keys { pressed, has_interrupt: true, has_suspend: false }
        );
    }
}
