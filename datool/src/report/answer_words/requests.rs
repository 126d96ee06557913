//! The words for what only requests wait for: queues, tasks, clients and upstreams.

use crate::{
    analysis::{
        Profile, Stage,
        questions::why::{Cause, CauseKind, Server},
    },
    event::FunctionKind,
    report::{
        path_words, printable,
        stack_words::path,
        words::{Paragraph, count},
    },
};

/// `None` for a cause on a thread, which is told as a function's is.
pub(super) fn what(cause: &Cause) -> Option<String> {
    Some(match (cause.stage, cause.kind) {
        (Stage::Running | Stage::Waiting(_), _) => return None,
        (Stage::IdleLoop, CauseKind::Timer) => {
            "waiting for a timer, while its thread was free".into()
        }
        (Stage::IdleLoop, _) => {
            "waiting for another task of the same process, or for a timer".into()
        }
        (stage, _) => path_words::stage(stage).into(),
    })
}

/// What can be said in place of a stack.
pub(super) fn hint(cause: &Cause) -> Option<&'static str> {
    match (cause.stage, cause.kind) {
        (Stage::IdleLoop, CauseKind::Task) => Some(
            "no thread worked for it, as with a lock between tasks, a full pool of connections, a long poll or a reply over UDP",
        ),
        (Stage::IdleLoop, CauseKind::Timer) => Some(
            "look for a delay or a retry in the handler; in Go, name the handler as the FUNCTION to see where it sleeps",
        ),
        (Stage::Nagle, _) => {
            Some("set TCP_NODELAY on the server's sockets, or send each reply in one write")
        }
        (Stage::Upstream, _) => {
            Some("what that did meanwhile was not traced, or led to no reply in time")
        }
        _ => None,
    }
}

/// The other side of a wait for the network.
pub(in crate::report) fn other_side(cause: &Cause) -> Option<String> {
    match cause.stage {
        Stage::ClientSends => Some("the client, to send".into()),
        Stage::ClientReads => Some("the client, to read".into()),
        Stage::Nagle => Some("the client, to acknowledge".into()),
        _ => cause
            .servers
            .last()
            .filter(|_| !cause.stage.is_on_thread())
            .map(|it| it.hop.address.to_string()),
    }
}

/// Such as `postgres (pid 640) at 127.0.0.1:5432, in query > PQgetResult`.
fn awaited(Server { hop, pid, .. }: &Server, profile: &Profile) -> String {
    let mut text = format!("{} at {}", path_words::process(*pid, profile), printable(&hop.address));
    // The innermost names say which client library has waited, and that is enough here.
    const SHOWN_FRAMES: usize = 2;
    let own = || profile.sampling.frames(hop.caller_stack).filter(|(symbol, _)| symbol.is_own());
    // Where there is Python, Java or JavaScript, the native frames are only its runtime's.
    let has_language = own().any(|(symbol, _)| symbol.language.is_some());
    let named = own().filter(|(symbol, _)| {
        if has_language { symbol.language.is_some() } else { symbol.linker_name.is_some() }
    });
    if let frames @ [_, ..] = &Vec::from_iter(named.take(SHOWN_FRAMES))[..] {
        text += &format!(", in {}", path(frames));
    }
    text
}

/// For a cause in an upstream: what the target waited for, and the lines that lead from there to `what`.
pub(super) fn through_servers(
    cause: &Cause,
    what: &str,
    profile: &Profile,
) -> Option<(String, Vec<String>)> {
    let (first, further) = cause.servers.split_first()?;
    let mut lines = Vec::from_iter(
        further.iter().map(|it| format!("which waited for {}", awaited(it, profile))),
    );
    match cause.stage {
        Stage::Upstream => {}
        Stage::Remote => {
            lines.push("which is on another host, so the time is its own or the network's".into())
        }
        _ => lines.push(format!("where the time went to: {what}")),
    }
    Some((format!("waiting for {}", awaited(first, profile)), lines))
}

/// Says why an answer is about a function although the target has connections.
pub(super) fn why_no_requests(profile: &Profile) -> Option<Paragraph> {
    let listeners =
        profile.functions.iter().filter(|function| function.kind == FunctionKind::Request);
    let (listener, apart, turns) = listeners
        .flat_map(|listener| {
            listener.apart.iter().map(move |(apart, turns)| (listener, apart, *turns))
        })
        .filter(|(_, apart, _)| apart.hides_requests())
        .max_by_key(|(.., turns)| *turns)?;
    let title = format!(
        "The {} could not be timed: {} turns of their connections were {}. So datool has looked for a function.",
        printable(&listener.name),
        count(turns),
        apart.text()
    );
    Some(Paragraph { title, lines: Vec::new() })
}
