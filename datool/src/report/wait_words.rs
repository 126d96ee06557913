//! A row of the table of waits in words, for the text and for the page.

use super::{
    printable,
    stack_words::{self, path, path_of, state_on, user_frames},
    words::{Paragraph, counted},
};
use crate::{
    analysis::{Profile, Wait, WaitSite, Waker},
    event::Sample,
};

/// Who waited on what, and then where, and for whom. `untraced` gets the process at which the chain of
/// wakers ends unseen.
pub(super) fn of(profile: &Profile, site: &WaitSite, untraced: &mut Vec<u32>) -> Paragraph {
    let comm = printable(&site.comm);
    let who = match site.tids[..] {
        _ if site.state == Wait::Parked => format!("{comm}'s goroutines"),
        [tid] => format!("{comm}/{tid}"),
        _ => format!("{comm} and {}", counted(site.tids.len() as u64 - 1, "other thread")),
    };
    let state = state_on(site.state, stack_words::site_on(site, &profile.sampling));
    let ongoing = if site.ongoing > 0 { ", still waiting at the end" } else { "" };
    let mut lines = vec![format!("in {}", place(profile, site))];
    if let Some((waker, waker_ns)) = site.waited_for.as_ref().filter(|_| !site.is_idle) {
        let percent = u128::from(*waker_ns) * 100 / u128::from(site.total_ns.max(1));
        let share =
            if percent < 95 { format!(" for {percent}% of this time") } else { String::new() };
        add_waker(profile, (site.state, waker), &share, &mut lines, untraced);
    }
    Paragraph { title: format!("{who}: {state}{ongoing}"), lines }
}

/// Where a thread is blocked, only the kernel's frames say why.
fn place(profile: &Profile, site: &WaitSite) -> String {
    const SHOWN_KERNEL_FRAMES: usize = 3;
    let user = path_of(&profile.sampling, site.stack);
    let kernel = profile.sampling.stack(site.stack).take_while(|symbol| symbol.is_kernel);
    let kernel =
        kernel.filter(|symbol| site.state == Wait::Blocked && !symbol.name.contains("schedule"));
    let mut names: Vec<String> =
        kernel.take(SHOWN_KERNEL_FRAMES).map(|frame| printable(&frame.name)).collect();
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
    if !waker.is_traced && sampling.is_worth_tracing(waker.stack) {
        untraced.push(waker.pid);
    }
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
