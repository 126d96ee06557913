//! Everything that a plan probes from the start, or the one reason why it cannot.

use anyhow::{Result, anyhow, bail};

use crate::{
    phrases::some_of,
    session::{Plan, Target},
    symbols::{Catalog, Image, KernelProbe, ProbeSet, UserResolver, kernel, live_thread},
};

pub(crate) struct Resolution<'a> {
    pub(crate) catalog: Catalog,
    pub(crate) user: Vec<ProbeSet>,
    pub(crate) kernel: Vec<KernelProbe>,
    /// For the code that the targets load later.
    pub(crate) resolver: UserResolver<'a>,
}

impl<'a> Resolution<'a> {
    /// For a command, `launch` is its file and the process that is about to run it.
    pub(crate) fn new(plan: &'a Plan, launch: Option<(&std::path::Path, u32)>) -> Result<Self> {
        let (mut catalog, mut resolver) = (Catalog::default(), UserResolver::new(plan));
        if !plan.missing_pids.is_empty() {
            let pids = some_of(plan.missing_pids.iter().map(u32::to_string), 6);
            catalog.warn(format!(
                "pid {pids} is not traced: there is no such process, or it has exited"
            ));
        }
        let mut user = Vec::new();
        let explain = |error| anyhow!("{error:#}\nhelp: run as root, and name a 64-bit program");
        match (&plan.target, launch) {
            _ if !plan.may_probe_user_code() => {}
            (Target::Pids(pids), _) => {
                for pid in pids {
                    let image = match resolver.process_image(*pid) {
                        // Waits need probes only in Go code.
                        Err(_) if !plan.has_user_probes() => continue,
                        Err(_) if pids.len() > 1 && live_thread(*pid).is_none() => {
                            catalog.warn(format!("process {pid} exited before the trace began"));
                            continue;
                        }
                        image => image.map_err(explain)?,
                    };
                    user.extend(resolver.resolve(&image, Some(*pid), &mut catalog));
                }
                resolver.partly_matched().into_iter().for_each(|text| catalog.warn(text));
            }
            (_, Some((program, pid))) => match resolver.program_image(program) {
                Err(_) if !plan.has_user_probes() => {}
                image => user = resolver.resolve(&image.map_err(explain)?, Some(pid), &mut catalog),
            },
            (_, None) => user = resolver.resolve(&Image::default(), None, &mut catalog),
        }
        let (kernel, mut unmatched) = kernel::resolve(plan, &mut catalog)?;
        unmatched.extend(resolver.unmatched(false));
        let has_nothing = catalog.findings.is_empty()
            && !plan.can_do_without_functions()
            && !resolver.is_waiting();
        match unmatched.first() {
            Some((cause, remedy)) if has_nothing => bail!("{cause}\nhelp: {remedy}"),
            None if has_nothing => bail!("every matching function is excluded\nhelp: narrow -x"),
            _ => {}
        }
        for (cause, remedy) in unmatched {
            catalog.warn(format!("{cause}; {remedy}"));
        }
        Ok(Self { catalog, user, kernel, resolver })
    }
}
