//! Where the long waits were, what they were on, and who ended them.

use std::io::{self, Write};

use crate::{
    analysis::{LongWaits, Profile, Wait, WaitSite, Waker},
    event::Sample,
    report::{
        printable,
        stack_words::{self, path, path_of, state_on, user_frames},
        style::BOLD,
        table::Table,
        words::{count, counted, duration},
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
    let mut rows = table(profile, &busy, SHOWN_SITES, |site| {
        let mut lines = vec![format!("in {}", place(profile, site))];
        if let Some((waker, waker_ns)) = &site.waited_for {
            let share = (u128::from(*waker_ns) * 100 / u128::from(site.total_ns.max(1))) as u64;
            let share =
                if share < 95 { format!(" for {share}% of this time") } else { String::new() };
            add_waker(profile, (site.state, waker), &share, &mut lines, &mut untraced);
        }
        lines
    });
    rows.write("", out)?;
    if let Some(pid) = untraced.first() {
        writeln!(out, "To see what process {pid} did meanwhile, trace it too: add -p {pid}")?;
    }
    rows = table(profile, &idle, SHOWN_IDLE_SITES, |site| {
        vec![format!("in {}", place(profile, site))]
    });
    rows.write("Waits that look like waiting for work", out)?;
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

/// `details` gives the lines under a site's first.
fn table(
    profile: &Profile,
    sites: &[&WaitSite],
    most: usize,
    mut details: impl FnMut(&WaitSite) -> Vec<String>,
) -> Table {
    let mut table = Table::new(&["TOTAL", "WAITS", "MAX"], "THREAD, STATE AND PLACE");
    let (mut shown, mut in_runqueue, mut others) = (0, 0, (0, 0_u64, 0));
    for site in sites {
        in_runqueue += usize::from(site.state == Wait::Runqueue);
        if shown == most || (site.state == Wait::Runqueue && in_runqueue > SHOWN_RUNQUEUE_SITES) {
            others = (others.0 + 1, others.1.saturating_add(site.total_ns), others.2 + site.count);
            continue;
        }
        shown += 1;
        let who = match site.tids[..] {
            _ if site.state == Wait::Parked => format!("{}'s goroutines", printable(&site.comm)),
            [tid] => format!("{}/{tid}", printable(&site.comm)),
            _ => format!(
                "{} and {}",
                printable(&site.comm),
                counted(site.tids.len() as u64 - 1, "other thread")
            ),
        };
        let state = state_on(site.state, stack_words::site_on(site, &profile.sampling));
        let ongoing = if site.ongoing > 0 { ", still waiting at the end" } else { "" };
        let figures = [duration(site.total_ns), count(site.count), duration(site.max_ns)];
        table.row(figures, format!("{who}: {state}{ongoing}"));
        details(site).into_iter().for_each(|line| table.row([], format!("  {line}")));
    }
    if let (places @ 1.., total_ns, waits) = others {
        table.row(
            [duration(total_ns), count(waits)],
            format!("at {}; --format json has all", counted(places, "other place")),
        );
    }
    table
}

/// Where a thread is blocked, only the kernel's frames say why.
fn place(profile: &Profile, site: &WaitSite) -> String {
    const SHOWN_KERNEL_FRAMES: usize = 3;
    let user = path_of(&profile.sampling, site.stack);
    let kernel = profile.sampling.stack(site.stack).take_while(|symbol| symbol.is_kernel);
    let kernel =
        kernel.filter(|symbol| site.state == Wait::Blocked && !symbol.name.contains("schedule"));
    let mut names: Vec<String> =
        kernel.take(SHOWN_KERNEL_FRAMES).map(|it| printable(&it.name)).collect();
    names.reverse();
    if names.is_empty() { user } else { format!("{user}; the kernel in {}", names.join(" > ")) }
}

/// Follows the chain from a wait in this state. `untraced` gets the process at which it ends unseen.
fn add_waker(
    profile: &Profile,
    (state, waker): (Wait, &Waker),
    share: &str,
    lines: &mut Vec<String>,
    untraced: &mut Vec<u32>,
) {
    let sampling = &profile.sampling;
    let name = stack_words::thread(waker.tid, &profile.peer_names);
    let process =
        if waker.pid == waker.tid { String::new() } else { format!(" of pid {}", waker.pid) };
    let at = match waker.stack {
        Sample::NONE => String::new(),
        stack => format!(", in {}", path_of(sampling, stack)),
    };
    lines.push(format!("{} {name}{process}{share}{at}", stack_words::verb(state)));
    untraced
        .extend((!waker.is_traced && sampling.is_worth_tracing(waker.stack)).then_some(waker.pid));
    let Some(doing) = &waker.doing else { return };
    let what = match doing.state {
        Some(state) => {
            let state =
                state_on(state, stack_words::on(sampling, state, doing.stack, doing.object));
            format!("was {state} for {}%", doing.share_percent)
        }
        None => format!("ran for about {}%", doing.share_percent),
    };
    let at = path(&user_frames(sampling, doing.stack, doing.skipped_frames));
    lines.push(format!("  which {what} of the wait, in {at}"));
    if let Some(next) = doing.state.zip(doing.waited_for.as_deref()) {
        let first = lines.len();
        add_waker(profile, next, "", lines, untraced);
        lines[first..].iter_mut().for_each(|line| line.insert_str(0, "  "));
    }
}
