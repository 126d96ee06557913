//! `datool doctor`.

use anstyle::AnsiColor;
use anyhow::Result;

use super::output;
use crate::capture::try_facilities;

/// The exit status is 1 if nothing can be traced.
pub(super) fn run() -> Result<u8> {
    let facilities = try_facilities();
    output::write_to(None, |out| {
        facilities.iter().try_for_each(|facility| match &facility.outcome {
            Ok(()) => {
                writeln!(out, "{0}yes{0:#}  {1}", AnsiColor::Green.on_default(), facility.name)
            }
            Err(error) => {
                let colour = if facility.is_essential { AnsiColor::Red } else { AnsiColor::Yellow };
                let explanation = format!("{error:#}").replace('\n', "\n     ");
                writeln!(out, "{0}no{0:#}   {1}: {explanation}", colour.on_default(), facility.name)
            }
        })
    })?;
    Ok(facilities.iter().any(|facility| facility.is_essential && facility.outcome.is_err()).into())
}
