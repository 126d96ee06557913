//! The system calls that aya does not offer, behind safe functions.

use std::{
    ffi::{CStr, CString},
    fs::File,
    io,
    num::NonZero,
    os::{
        fd::{AsFd as _, AsRawFd as _, BorrowedFd, FromRawFd as _, OwnedFd},
        unix::ffi::OsStrExt as _,
    },
    path::Path,
};

use aya_obj::generated::{
    bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_link_info, bpf_prog_info, bpf_prog_type,
    perf_event_attr,
};
use datool_common::SocketRow;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use serde::{Deserialize, Serialize};
use zerocopy::FromZeros as _;

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn owned(new_descriptor: libc::c_long) -> OwnedFd {
    // SAFETY: callers pass what a system call has just opened, so nothing else owns it.
    unsafe { OwnedFd::from_raw_fd(new_descriptor as i32) }
}

fn raw(descriptor: BorrowedFd<'_>) -> u32 {
    descriptor.as_raw_fd() as u32
}

/// Only for the kernel's plain C structures.
fn zeroed<T: Copy>() -> T {
    // SAFETY: those hold nothing but integers, and enums that have a zero.
    unsafe { std::mem::zeroed() }
}

/// # Safety
///
/// Every address in `attributes` must be valid for what the command does with it.
unsafe fn bpf(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<libc::c_long> {
    let pointer = std::ptr::from_mut(attributes);
    // SAFETY: the size is that of the structure, and the caller vouches for its content.
    checked(unsafe { libc::syscall(libc::SYS_bpf, command as u32, pointer, size_of::<bpf_attr>()) })
}

/// What a program will be attached to.
#[derive(Clone, Copy)]
pub(in crate::capture) enum Hook {
    /// A kprobe or a classic uprobe.
    PerfEvent,
    MultiUprobe,
    Clock,
    Tracepoint,
    /// With the function's id in the kernel's BTF.
    Fentry(u32),
    Fexit(u32),
    /// With the id of the function that declares the iterator.
    Iterator(u32),
}

/// The kernel shows the first 15 bytes of `name`.
pub(in crate::capture) fn load_program(
    name: &str,
    instructions: &[bpf_insn],
    hook: Hook,
    may_sleep: bool,
) -> io::Result<OwnedFd> {
    const SLEEPABLE: u32 = 1 << 4;
    use {bpf_attach_type::*, bpf_prog_type::*};
    let (kind, attach_type, btf_id) = match hook {
        Hook::PerfEvent => (BPF_PROG_TYPE_KPROBE, 0, 0),
        Hook::MultiUprobe => (BPF_PROG_TYPE_KPROBE, BPF_TRACE_UPROBE_MULTI as u32, 0),
        Hook::Clock => (BPF_PROG_TYPE_PERF_EVENT, 0, 0),
        Hook::Tracepoint => (BPF_PROG_TYPE_RAW_TRACEPOINT, 0, 0),
        Hook::Fentry(id) => (BPF_PROG_TYPE_TRACING, BPF_TRACE_FENTRY as u32, id),
        Hook::Fexit(id) => (BPF_PROG_TYPE_TRACING, BPF_TRACE_FEXIT as u32, id),
        Hook::Iterator(id) => (BPF_PROG_TYPE_TRACING, BPF_TRACE_ITER as u32, id),
    };
    let mut attributes: bpf_attr = zeroed();
    attributes.__bindgen_anon_3.prog_type = kind as u32;
    attributes.__bindgen_anon_3.expected_attach_type = attach_type;
    attributes.__bindgen_anon_3.attach_btf_id = btf_id;
    attributes.__bindgen_anon_3.prog_flags = if may_sleep { SLEEPABLE } else { 0 };
    attributes.__bindgen_anon_3.insns = instructions.as_ptr() as u64;
    attributes.__bindgen_anon_3.insn_cnt = instructions.len() as u32;
    attributes.__bindgen_anon_3.license = c"Dual MIT/GPL".as_ptr() as u64;
    let shown = &name.as_bytes()[..name.len().min(15)];
    attributes.__bindgen_anon_3.prog_name =
        std::array::from_fn(|index| shown.get(index).map_or(0, |byte| *byte as _));
    // SAFETY: the instructions and the licence outlive the call.
    let loaded = unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &mut attributes) };
    if loaded.is_err() && log::log_enabled!(log::Level::Debug) {
        let mut log = vec![0_u8; (1 << 24) - 1];
        attributes.__bindgen_anon_3.log_level = 1;
        attributes.__bindgen_anon_3.log_buf = log.as_mut_ptr() as u64;
        attributes.__bindgen_anon_3.log_size = log.len() as u32;
        // SAFETY: as above, and the log has the size that is stated.
        drop(unsafe { bpf(bpf_cmd::BPF_PROG_LOAD, &mut attributes) }.map(owned));
        let text = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        // Its last line is a summary, and the reason comes just before that.
        let lines = Vec::from_iter(text.lines());
        for line in &lines[lines.len().saturating_sub(20)..] {
            log::debug!("the verifier says: {line}");
        }
    }
    loaded.map(owned)
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// Where in a file a uprobe goes.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(in crate::capture) struct Spot {
    pub(in crate::capture) offset: u64,
    /// Of a counter that the kernel raises while the probe is there, or zero.
    pub(in crate::capture) semaphore_offset: u64,
}

/// One link for many uprobes (Linux 6.6), each with its cookie. Pid 0 is all.
pub(in crate::capture) fn link_uprobes(
    program: BorrowedFd<'_>,
    path: &Path,
    sites: &[(Spot, u32)],
    pid: u32,
    is_return: bool,
) -> io::Result<OwnedFd> {
    let path = c_path(path)?;
    let (offsets, cookies): (Vec<u64>, Vec<u64>) =
        sites.iter().map(|&(at, cookie)| (at.offset, u64::from(cookie))).unzip();
    let semaphores: Vec<u64> = sites.iter().map(|(at, _)| at.semaphore_offset).collect();
    let mut attributes: bpf_attr = zeroed();
    attributes.link_create.__bindgen_anon_1.prog_fd = raw(program);
    attributes.link_create.attach_type = bpf_attach_type::BPF_TRACE_UPROBE_MULTI as u32;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.path = path.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.offsets = offsets.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.cookies = cookies.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.ref_ctr_offsets =
        semaphores.as_ptr() as u64;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.cnt = sites.len() as u32;
    attributes.link_create.__bindgen_anon_3.uprobe_multi.flags = is_return.into();
    attributes.link_create.__bindgen_anon_3.uprobe_multi.pid = pid;
    // SAFETY: the path and the arrays outlive the call, and the arrays have the stated length.
    unsafe { bpf(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }.map(owned)
}

/// Where a perf event puts its probe.
pub(in crate::capture) enum AttachPoint<'a> {
    KernelSymbol(&'a str),
    KernelAddress(u64),
    /// With a thread whose process it is limited to.
    File {
        path: &'a Path,
        spot: Spot,
        tid: Option<u32>,
    },
}

/// The number of the `kprobe` or `uprobe` event source, if the kernel has it.
pub(in crate::capture) fn event_source(name: &str) -> io::Result<u32> {
    let text = std::fs::read_to_string(format!("/sys/bus/event_source/devices/{name}/type"))?;
    text.trim().parse().map_err(io::Error::other)
}

/// Opens a kprobe or a classic uprobe, and gives it a program. The result keeps it attached.
pub(in crate::capture) fn attach_probe(
    program: BorrowedFd<'_>,
    point: &AttachPoint<'_>,
    is_return: bool,
    cookie: Option<u32>,
) -> io::Result<OwnedFd> {
    let probe = open_probe(point, is_return)?;
    match cookie {
        Some(cookie) => link_probe(program, probe.as_fd(), cookie),
        None => set_program(probe.as_fd(), program).map(|()| probe),
    }
}

fn open_probe(point: &AttachPoint<'_>, is_return: bool) -> io::Result<OwnedFd> {
    let (source, name, offset, tid) = match *point {
        AttachPoint::KernelSymbol(symbol) => ("kprobe", Some(CString::new(symbol)?), 0, None),
        AttachPoint::KernelAddress(address) => ("kprobe", None, address, None),
        AttachPoint::File { path, spot, tid } => ("uprobe", Some(c_path(path)?), spot.offset, tid),
    };
    let mut attributes: perf_event_attr = zeroed();

    attributes.type_ = event_source(source)?;
    attributes.config = is_return.into();
    if let AttachPoint::File { spot, .. } = point {
        attributes.config |=
            u64::from(u32::try_from(spot.semaphore_offset).map_err(io::Error::other)?) << 32;
    }
    attributes.__bindgen_anon_3.config1 = name.as_ref().map_or(0, |name| name.as_ptr() as u64);
    attributes.__bindgen_anon_4.config2 = offset;
    // The program runs on every CPU, whichever one the event is bound to.
    let (pid, cpu) = tid.map_or((-1, 0), |tid| (tid as i32, -1));
    // SAFETY: the name outlives the call.
    unsafe { open_event(attributes, pid, cpu) }
}

/// # Safety
///
/// Any address in `attributes` must be valid.
unsafe fn open_event(mut attributes: perf_event_attr, pid: i32, cpu: i32) -> io::Result<OwnedFd> {
    const CLOSE_ON_EXEC: libc::c_ulong = 8;
    attributes.size = size_of::<perf_event_attr>() as u32;
    // SAFETY: the attributes outlive the call, and the caller vouches for their content.
    let opened = unsafe {
        libc::syscall(libc::SYS_perf_event_open, &raw const attributes, pid, cpu, -1, CLOSE_ON_EXEC)
    };
    checked(opened).map(owned)
}

/// It is pinned: a counter that took turns with others would count only part of each call.
pub(in crate::capture) fn open_counter(
    kind: u32,
    configs: [u64; 3],
    cpu: u32,
) -> io::Result<OwnedFd> {
    let mut attributes = perf_event_attr { type_: kind, config: configs[0], ..zeroed() };
    attributes.__bindgen_anon_3.config1 = configs[1];
    attributes.__bindgen_anon_4.config2 = configs[2];
    attributes.set_pinned(1);
    // SAFETY: the attributes hold no addresses; only the PMUs of probes take a config for one, and they list no events.
    unsafe { open_event(attributes, -1, cpu as i32) }
}

#[derive(Clone, Copy)]
pub(in crate::capture) enum ClockOf {
    /// And of the threads that it starts.
    Thread(u32),
    /// And of all the threads and processes that it starts.
    Family(u32),
    Cpu(u32),
}

/// An event that fires after each period of time on the CPU.
pub(in crate::capture) fn open_clock(owner: ClockOf, period_ns: u64) -> io::Result<OwnedFd> {
    const SOFTWARE: u32 = 1;
    const CPU_CLOCK: u64 = 0;
    let mut attributes = perf_event_attr { type_: SOFTWARE, config: CPU_CLOCK, ..zeroed() };
    attributes.__bindgen_anon_1.sample_period = period_ns;
    let (pid, cpu) = match owner {
        ClockOf::Thread(tid) | ClockOf::Family(tid) => (tid as i32, -1),
        ClockOf::Cpu(cpu) => (-1, cpu as i32),
    };
    attributes.set_inherit((cpu < 0).into());
    attributes.set_inherit_thread(matches!(owner, ClockOf::Thread(_)).into());
    // SAFETY: the attributes hold no addresses.
    unsafe { open_event(attributes, pid, cpu) }
}

/// Stops a clock, or lets it go on.
pub(in crate::capture) fn set_running(clock: BorrowedFd<'_>, is_running: bool) -> io::Result<()> {
    const ENABLE: libc::Ioctl = 0x2400;
    const DISABLE: libc::Ioctl = 0x2401;
    let request = if is_running { ENABLE } else { DISABLE };
    // SAFETY: the request takes no address.
    checked(unsafe { libc::ioctl(clock.as_raw_fd(), request, 0) }.into()).map(drop)
}

/// Links a program to a probe, with a cookie (Linux 5.15).
fn link_probe(program: BorrowedFd<'_>, probe: BorrowedFd<'_>, cookie: u32) -> io::Result<OwnedFd> {
    let mut attributes: bpf_attr = zeroed();
    attributes.link_create.__bindgen_anon_1.prog_fd = raw(program);
    attributes.link_create.__bindgen_anon_2.target_fd = raw(probe);
    attributes.link_create.attach_type = bpf_attach_type::BPF_PERF_EVENT as u32;
    attributes.link_create.__bindgen_anon_3.perf_event.bpf_cookie = cookie.into();
    // SAFETY: the attributes hold no addresses.
    unsafe { bpf(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }.map(owned)
}

/// Attaches a program to a probe for as long as the probe is open.
pub(in crate::capture) fn set_program(
    probe: BorrowedFd<'_>,
    program: BorrowedFd<'_>,
) -> io::Result<()> {
    const SET_BPF: libc::Ioctl = 0x4004_2408;
    // SAFETY: the request takes a descriptor, not an address.
    checked(unsafe { libc::ioctl(probe.as_raw_fd(), SET_BPF, program.as_raw_fd()) }.into())
        .map(drop)
}

/// Links an fentry or fexit program to the function that it was loaded for.
pub(in crate::capture) fn link_trampoline(program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut attributes: bpf_attr = zeroed();
    attributes.raw_tracepoint.prog_fd = raw(program);
    // SAFETY: the only address, the tracepoint's name, is null.
    unsafe { bpf(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attributes) }.map(owned)
}

pub(in crate::capture) fn link_tracepoint(
    program: BorrowedFd<'_>,
    tracepoint: &str,
) -> io::Result<OwnedFd> {
    let name = CString::new(tracepoint)?;
    let mut attributes: bpf_attr = zeroed();
    attributes.raw_tracepoint.prog_fd = raw(program);
    attributes.raw_tracepoint.name = name.as_ptr() as u64;
    // SAFETY: the name outlives the call.
    unsafe { bpf(bpf_cmd::BPF_RAW_TRACEPOINT_OPEN, &mut attributes) }.map(owned)
}

pub(in crate::capture) fn link_iterator(program: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    let mut attributes: bpf_attr = zeroed();
    attributes.link_create.__bindgen_anon_1.prog_fd = raw(program);
    attributes.link_create.attach_type = bpf_attach_type::BPF_TRACE_ITER as u32;
    // SAFETY: the attributes hold no addresses.
    unsafe { bpf(bpf_cmd::BPF_LINK_CREATE, &mut attributes) }.map(owned)
}

/// Runs the iterator's program for each of its items.
pub(in crate::capture) fn run_iterator(link: BorrowedFd<'_>) -> io::Result<()> {
    let mut attributes: bpf_attr = zeroed();
    attributes.iter_create.link_fd = raw(link);
    // SAFETY: the attributes hold no addresses.
    let output = unsafe { bpf(bpf_cmd::BPF_ITER_CREATE, &mut attributes) }.map(owned)?;
    let mut output = File::from(output);
    loop {
        // The kernel stops after a million items without output.
        match io::copy(&mut output, &mut io::sink()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            copied => return copied.map(drop),
        }
    }
}

/// Puts a map or a perf event into an array of them. It takes a descriptor, so several threads can do it at once.
pub(in crate::capture) fn set_descriptor(
    outer: BorrowedFd<'_>,
    index: u32,
    inner: BorrowedFd<'_>,
) -> io::Result<()> {
    let inner = raw(inner);
    let mut attributes: bpf_attr = zeroed();
    attributes.__bindgen_anon_2.map_fd = raw(outer);
    attributes.__bindgen_anon_2.key = &raw const index as u64;
    attributes.__bindgen_anon_2.__bindgen_anon_1.value = &raw const inner as u64;
    // SAFETY: such an array has four-byte keys and values, and both outlive the call.
    unsafe { bpf(bpf_cmd::BPF_MAP_UPDATE_ELEM, &mut attributes) }.map(drop)
}

/// Visits each row in a piece of the table of sockets. aya would make two system calls for each.
pub(in crate::capture) fn visit_socket_rows(
    sockets: BorrowedFd<'_>,
    mut visit: impl FnMut(&SocketRow),
) -> io::Result<()> {
    const ROWS_AT_ONCE: usize = 256;
    let mut keys = vec![0_u64; ROWS_AT_ONCE];
    let mut rows = vec![SocketRow::new_zeroed(); ROWS_AT_ONCE];
    let mut position = 0_u64;
    let mut attributes: bpf_attr = zeroed();
    attributes.batch.map_fd = raw(sockets);
    attributes.batch.out_batch = &raw mut position as u64;
    loop {
        attributes.batch.keys = keys.as_mut_ptr() as u64;
        attributes.batch.values = rows.as_mut_ptr() as u64;
        attributes.batch.count = ROWS_AT_ONCE as u32;
        // SAFETY: the arrays have room for that many of this map's keys and values, and all outlive the call.
        let is_last = match unsafe { bpf(bpf_cmd::BPF_MAP_LOOKUP_BATCH, &mut attributes) } {
            Err(error) if error.raw_os_error() == Some(libc::ENOENT) => true,
            result => result.map(|_| false)?,
        };
        // SAFETY: every member of this union is made of integers.
        let count = unsafe { attributes.batch.count };
        rows.iter().take(count as usize).for_each(&mut visit);
        if is_last {
            return Ok(());
        }
        attributes.batch.in_batch = &raw const position as u64;
    }
}

/// Changes one number in an array that can be mapped. An update would rewrite a whole element. `index` counts such
/// numbers from the array's start.
pub(in crate::capture) fn set_in_array<Number: Into<u32>>(
    array: BorrowedFd<'_>,
    index: u32,
    number: Number,
) -> io::Result<()> {
    let offset = u64::from(index) * size_of::<Number>() as u64;
    let within_page = offset % procfs::page_size();
    let length = NonZero::<usize>::MIN.saturating_add(within_page as usize);
    let (access, start) = (ProtFlags::PROT_READ | ProtFlags::PROT_WRITE, offset - within_page);
    // SAFETY: the kernel chooses the address, so the mapping replaces nothing.
    let page = unsafe { mmap(None, length, access, MapFlags::MAP_SHARED, array, start as i64) }?;
    // SAFETY: the whole page is mapped and writable, and an aligned number does not cross its end.
    unsafe { page.byte_add(within_page as usize).cast::<Number>().write_volatile(number) };
    // SAFETY: nothing refers to the mapping any more.
    Ok(unsafe { munmap(page, length.get()) }?)
}

fn object_info<Info: Copy>(object: BorrowedFd<'_>) -> io::Result<Info> {
    let mut info: Info = zeroed();
    let mut attributes: bpf_attr = zeroed();
    attributes.info.bpf_fd = raw(object);
    attributes.info.info_len = size_of::<Info>() as u32;
    attributes.info.info = &raw mut info as u64;
    // SAFETY: `info` has the stated size, and the addresses in it are null.
    unsafe { bpf(bpf_cmd::BPF_OBJ_GET_INFO_BY_FD, &mut attributes) }.map(|_| info)
}

/// How often the kernel skipped a program because one was running already.
pub(in crate::capture) fn program_misses(program: BorrowedFd<'_>) -> io::Result<u64> {
    object_info::<bpf_prog_info>(program).map(|info| info.recursion_misses)
}

/// How often a linked kprobe was skipped, or had no return slot (Linux 6.7).
pub(in crate::capture) fn kprobe_misses(link: BorrowedFd<'_>) -> io::Result<u64> {
    let info = object_info::<bpf_link_info>(link)?;
    // SAFETY: every member of these unions is made of integers.
    Ok(unsafe { info.__bindgen_anon_1.perf_event.__bindgen_anon_1.kprobe.missed })
}

/// A descriptor that becomes readable when the process's last thread has exited.
pub(in crate::capture) fn open_process(pid: u32) -> io::Result<OwnedFd> {
    // SAFETY: the call takes no addresses.
    checked(unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) }).map(owned)
}
