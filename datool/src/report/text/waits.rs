//! Where the long waits were, what they were on, and who ended them.

use std::io::{self, Write};

use crate::{
    analysis::{LongWaits, Profile, Wait, WaitSite},
    report::{
        style::BOLD,
        table::Table,
        wait_words,
        words::{Paragraph, count, counted, duration},
    },
};

const SHOWN_SITES: usize = 10;
const SHOWN_IDLE_SITES: usize = 5;
/// A thread can be preempted anywhere, so these would crowd out the others.
const SHOWN_RUNQUEUE_SITES: usize = 3;

pub(super) fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let Some(source) = profile.sampling.waits else { return Ok(()) };
    let LongWaits { sites, whole, cut_short, without_stack } = &profile.waits;
    let (idle, busy): (Vec<&WaitSite>, Vec<_>) = sites.iter().partition(|site| site.is_idle);
    let least = duration(source.min_ns);
    writeln!(out, "\n{BOLD}Waits of {least} or more{BOLD:#}")?;
    if busy.is_empty() {
        let which = if idle.is_empty() { "None" } else { "None but those for work" };
        writeln!(
            out,
            "{which}; --waits=100us shows shorter ones, and --sample 99 the time on the CPU"
        )?;
    }
    let mut untraced = Vec::new();
    table(profile, &busy, SHOWN_SITES, &mut untraced).write("", out)?;
    if let Some(pid) = untraced.first() {
        writeln!(out, "To see what process {pid} did meanwhile, trace it too: add -p {pid}")?;
    }
    table(profile, &idle, SHOWN_IDLE_SITES, &mut untraced)
        .write("Waits that look like waiting for work", out)?;
    if *cut_short > 0 {
        let all = count(whole + cut_short);
        writeln!(
            out,
            "Stacks that were cut short, and lack their outer frames: {} of {all}",
            count(*cut_short)
        )?;
    }
    if *without_stack > 0 {
        writeln!(out, "Missing here, for want of a stack: {}", counted(*without_stack, "wait"))?;
    }
    Ok(())
}

/// `untraced` gets the processes that were waited for, and that the trace knows nothing of.
fn table(profile: &Profile, sites: &[&WaitSite], most: usize, untraced: &mut Vec<u32>) -> Table {
    let mut table = Table::new(&["TOTAL", "WAITS", "MAX"], "THREAD, STATE AND PLACE");
    let (mut shown, mut in_runqueue, mut others) = (0, 0, (0, 0_u64, 0));
    for site in sites {
        in_runqueue += usize::from(site.state == Wait::Runqueue);
        if shown == most || (site.state == Wait::Runqueue && in_runqueue > SHOWN_RUNQUEUE_SITES) {
            others = (others.0 + 1, others.1.saturating_add(site.total_ns), others.2 + site.count);
            continue;
        }
        shown += 1;
        let Paragraph { title, lines } = wait_words::of(profile, site, untraced);
        table.row([duration(site.total_ns), count(site.count), duration(site.max_ns)], title);
        for line in lines {
            table.row([], format!("  {line}"));
        }
    }
    if let (places @ 1.., total_ns, waits) = others {
        table.row(
            [duration(total_ns), count(waits)],
            format!("at {}; --format json has all", counted(places, "other place")),
        );
    }
    table
}
