//! Everything that a spec probes from the start, or the one reason why it cannot.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, anyhow, bail};

use crate::{
    session::{CaptureSpec, Target},
    symbols::{
        Catalog, Image, JumpSet, KernelProbe, ProbeSet, Reads, UserResolver, kernel, live_thread,
    },
};

pub(crate) struct Resolution<'a> {
    pub(crate) catalog: Catalog,
    pub(crate) user: Vec<ProbeSet>,
    pub(crate) jumps: Vec<JumpSet>,
    pub(crate) kernel: Vec<KernelProbe>,
    /// By the numbers of the system calls.
    pub(crate) syscall_reads: BTreeMap<u32, Arc<Reads>>,
    /// For the code that the targets load later.
    pub(crate) resolver: UserResolver<'a>,
}

impl<'a> Resolution<'a> {
    /// For a command, `launch` is its file and the process that is about to run it.
    pub(crate) fn new(
        spec: &'a CaptureSpec,
        launch: Option<(&std::path::Path, u32)>,
    ) -> Result<Self> {
        let mut catalog = if spec.conduct.outlives_restarts {
            Catalog::with_shared_sites()
        } else {
            Catalog::default()
        };
        let mut resolver = UserResolver::new(spec);
        spec.members.warnings.iter().for_each(|text| catalog.warn(text.clone()));
        let (mut user, mut launched) = (Vec::new(), None);
        let explain = |error| anyhow!("{error:#}\nhelp: run as root, and name a 64-bit program");
        match (&spec.members.target, launch) {
            _ if !spec.may_probe_user_code() => {}
            (Target::Pids(pids), _) => {
                for pid in pids {
                    let image = match resolver.process_image(*pid) {
                        // Waits need probes only in Go code.
                        Err(_) if !spec.has_user_probes() => continue,
                        Err(_) if pids.len() > 1 && live_thread(*pid).is_none() => {
                            catalog.warn(format!("process {pid} exited before the trace began"));
                            continue;
                        }
                        Err(error) if spec.members.selector.is_some() && pids.len() > 1 => {
                            catalog.warn(format!("process {pid} gets no probes: {error:#}"));
                            continue;
                        }
                        image => image.map_err(explain)?,
                    };
                    let known = catalog.findings.len();
                    user.extend(resolver.resolve(&image, Some(*pid), &mut catalog));
                    catalog.first_findings.push((*pid, known..catalog.findings.len()));
                }
                // A service's helpers are not expected to have its functions.
                let partly = resolver
                    .partly_matched()
                    .into_iter()
                    .filter(|_| spec.members.selector.is_none());
                partly.for_each(|text| catalog.warn(text));
            }
            (_, Some((program, pid))) => match resolver.program_image(program) {
                Err(_) if !spec.has_user_probes() => {}
                image => {
                    let image = launched.insert(image.map_err(explain)?);
                    user = resolver.resolve(image, Some(pid), &mut catalog);
                    catalog.first_findings.push((pid, 0..catalog.findings.len()));
                }
            },
            (_, None) => user = resolver.resolve(&Image::default(), None, &mut catalog),
        }
        let (kernel, mut unmatched) = kernel::resolve(spec, &mut catalog)?;
        let syscall_reads = catalog.values.syscalls(spec);
        if let Some((cause, remedy)) = resolver.broken_span().as_ref().or(catalog.values.mistake())
        {
            bail!("{cause}\nhelp: {remedy}");
        }
        let is_waiting = resolver.is_waiting() || spec.members.target == Target::Pids(Vec::new());
        unmatched.extend(resolver.unmatched(false));
        unmatched.extend(catalog.values.unused(spec).into_iter().filter(|_| !is_waiting));
        let has_nothing =
            catalog.findings.is_empty() && !spec.can_do_without_functions() && !is_waiting;
        match unmatched.first() {
            Some((cause, remedy)) if has_nothing => bail!("{cause}\nhelp: {remedy}"),
            None if has_nothing => bail!("every matching function is excluded\nhelp: narrow -x"),
            _ => {}
        }
        for (cause, remedy) in unmatched {
            catalog.warn(format!("{cause}; {remedy}"));
        }
        let jumps = (launched.filter(|_| spec.wants_jumps()))
            .map_or(Vec::new(), |image| resolver.take_jumps(&mut user, &image, &mut catalog));
        Ok(Self { catalog, user, jumps, kernel, syscall_reads, resolver })
    }
}
