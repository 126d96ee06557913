//! The eBPF object: its maps, its tracepoint programs, and copies of its probe programs.
//!
//! aya loads the maps. It has neither multi-uprobe links, kprobe cookies nor calls of the kernel's functions, so the
//! programs are linked against its maps here and loaded through `sys`.

use std::{
    collections::HashMap,
    io,
    os::fd::{AsFd as _, AsRawFd as _, BorrowedFd, OwnedFd},
};

use anyhow::{Context as _, Result, bail};
use aya::{
    Ebpf, EbpfLoader,
    maps::{Array, Map, MapData, MapError},
};
use aya_log::EbpfLogger;
use aya_obj::generated::{
    bpf_func_id, bpf_insn,
    bpf_map_type::{BPF_MAP_TYPE_HASH, BPF_MAP_TYPE_LRU_HASH},
};
use datool_common::{
    COUNTED_LISTENERS, MAX_CONGESTED_SOCKETS, MAX_PARKED_GOROUTINES, MAX_PENDING_TRANSFERS,
    MAX_READ_LISTS, MAX_SOCKETS, PIDS_PER_ROW, PROCESS_ROWS, ProbeSpec, ReadList, SENDER_ROWS,
    SETTING_PLACEHOLDER, Settings, SocketRow, WAIT_ROWS, counter,
    jumps::{MAX_PATCHED_FILES, TRAPS_ONLY_ROW},
};
use zerocopy::IntoBytes as _;

use super::{
    direct_reads::{DirectReads, MOVE_CONSTANT, is_helper_call},
    hooks::{Hooks, Place},
    pieces,
    reads::{ReadListBytes, ReadTable},
    sys::{self, Hook},
};
use crate::{
    capture::OwnerId,
    event::{Comm, Level, WaitSource},
    symbols::Btf,
};

const USER_PROBE: &str = "user_probe";
const SLEEPABLE_USER_PROBE: &str = "sleepable_user_probe";

#[cfg(target_arch = "x86_64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/x86_64.o");
#[cfg(target_arch = "aarch64")]
static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../ebpf/aarch64.o");

pub(in crate::capture) struct Programs {
    ebpf: Ebpf,
    linked: HashMap<String, Vec<bpf_insn>>,
    /// Kept for their counts of misses.
    loaded: Vec<OwnedFd>,
    /// The one copy that serves all perf events, by name; `None` on a kernel without cookies.
    shared: HashMap<&'static str, Option<OwnedFd>>,
    /// The programs for tracepoints, by name. One can serve several.
    for_tracepoints: HashMap<String, OwnedFd>,
    pub(in crate::capture) hooks: Hooks,
    /// The pieces of the table of sockets, if the trace times requests.
    pub(super) socket_pieces: Vec<OwnedFd>,
    reads: ReadTable,
    /// The name of the program for user probes.
    pub(in crate::capture) user_probe: &'static str,
}

fn map_data(map: &Map) -> Result<&MapData> {
    match map {
        Map::Array(data)
        | Map::ArrayOfMaps(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerCpuArray(data)
        | Map::PerfEventArray(data)
        | Map::RingBuf(data) => Ok(data),
        _ => bail!("the eBPF object has a map of an unexpected type"),
    }
}

/// Puts the settings into the instructions that ask for them, which spares the programs a load from memory.
fn write_settings(settings: &Settings, instructions: &mut [bpf_insn]) {
    /// The same move for the lower half of a register, which clears the upper half.
    const MOVE_HALF_CONSTANT: u8 = 0xb4;
    for instruction in instructions.iter_mut().filter(|it| it.code == MOVE_CONSTANT) {
        let offset = instruction.imm.wrapping_sub(SETTING_PLACEHOLDER) as usize;
        if let Some(value) = settings.as_bytes().get(offset..).and_then(<[u8]>::first_chunk) {
            (instruction.code, instruction.imm) = (MOVE_HALF_CONSTANT, i32::from_ne_bytes(*value));
        }
    }
}

/// The table of processes has room for far more pids than the kernel gives out at present, in case that limit is
/// raised. To create the largest takes milliseconds, in which a CPU runs nothing else.
fn process_rows() -> u32 {
    const HEADROOM: u32 = 16;
    let pid_max = procfs::sys::kernel::pid_max().map_or(u32::MAX, i32::cast_unsigned);
    (pid_max / PIDS_PER_ROW as u32).saturating_mul(HEADROOM).clamp(1, PROCESS_ROWS)
}

impl Programs {
    /// `reads` has the rows that the settings refer to, and `patched_files` is how many files get jumps.
    pub(in crate::capture) fn load(
        mut settings: Settings,
        types: &Btf,
        reads: ReadTable,
        patched_files: usize,
        most_probes: u32,
    ) -> Result<Self> {
        let direct_reads = DirectReads::of(types);
        settings.word_type = direct_reads.map_or(0, |reads| reads.word_type);
        let log_level = if log::log_enabled!(log::Level::Debug) { u8::MAX } else { 0 };
        let for_waits = |entries: u32| if settings.min_wait_ns == 0 { 1 } else { entries };
        let for_requests = |entries: u32| if settings.times_requests == 0 { 1 } else { entries };
        // Only kprobes need that table.
        let pending_transfers = if types.tracepoint_arguments("sock_recv_length").is_some() {
            1
        } else {
            MAX_PENDING_TRANSFERS
        };
        let ebpf = EbpfLoader::new()
            .map_max_entries("PROCESSES", process_rows())
            .map_max_entries("OWNERS", if settings.has_owners == 0 { 1 } else { process_rows() })
            .map_max_entries("PROBES", most_probes)
            .map_max_entries("SENDERS", for_requests(SENDER_ROWS))
            .map_max_entries("HOLDS", for_requests(MAX_CONGESTED_SOCKETS))
            .map_max_entries("FULL_LISTENERS", for_requests(MAX_CONGESTED_SOCKETS))
            .map_max_entries("DROPS", for_requests(MAX_CONGESTED_SOCKETS))
            .map_max_entries("PENDING", for_requests(pending_transfers))
            .map_max_entries(
                "TURN_COUNTS",
                if settings.has_levels == 0 { 1 } else { COUNTED_LISTENERS },
            )
            .map_max_entries("WAITS", for_waits(WAIT_ROWS))
            .map_max_entries("READS", if settings.reads_values == 0 { 1 } else { MAX_READ_LISTS })
            .map_max_entries(
                "RUNNING",
                if settings.has_jumps == 0 { 1 } else { TRAPS_ONLY_ROW + 1 },
            )
            // Each `madvise` of the target goes through all its rows, so it has no more than are needed.
            .map_max_entries("PATCHED", patched_files.clamp(1, MAX_PATCHED_FILES as usize) as u32)
            .override_global("SETTINGS", settings.as_bytes(), true)
            .override_global("AYA_LOG_LEVEL", &log_level, true)
            .load(OBJECT)?;
        let mut object = aya_obj::Object::parse(OBJECT)?;
        let maps = std::mem::take(&mut object.maps);
        let with_descriptors = maps.iter().map(|(name, map)| {
            let created = map_data(ebpf.map(name).context("a map was not created")?)?;
            Ok((name.as_str(), created.fd().as_fd().as_raw_fd(), map))
        });
        let text_sections = object.functions.keys().map(|(section, _)| *section).collect();
        object.relocate_maps(
            with_descriptors.collect::<Result<Vec<_>>>()?.into_iter(),
            &text_sections,
        )?;
        object.relocate_calls(&text_sections)?;
        let linked = object.programs.iter().map(|(name, program)| {
            let mut instructions = object.functions[&program.function_key()].instructions.clone();
            write_settings(&settings, &mut instructions);
            direct_reads.inspect(|reads| reads.link(&mut instructions));
            (name.clone(), instructions)
        });
        let (loaded, shared, for_tracepoints, hooks) = Default::default();
        let mut programs = Self {
            linked: linked.collect(),
            ebpf,
            loaded,
            shared,
            for_tracepoints,
            hooks,
            socket_pieces: Vec::new(),
            reads,
            user_probe: USER_PROBE,
        };
        programs.write_reads()?;
        if settings.times_requests != 0 {
            let outer = programs.map_descriptor("SOCKETS")?;
            programs.socket_pieces =
                pieces::create::<u64, SocketRow>(outer, BPF_MAP_TYPE_LRU_HASH, MAX_SOCKETS)?;
        }
        if settings.min_wait_ns != 0 {
            let outer = programs.map_descriptor("PARKED")?;
            pieces::create::<[u64; 2], u64>(outer, BPF_MAP_TYPE_HASH, MAX_PARKED_GOROUTINES)?;
        }
        if settings.pid_namespace != 0 {
            programs.find_namespace_level()?;
        }
        Ok(programs)
    }

    /// The programs' own diagnostics.
    pub(in crate::capture) fn log(&mut self) -> Result<EbpfLogger<&'static dyn log::Log>> {
        Ok(EbpfLogger::init(&mut self.ebpf)?)
    }

    fn find_namespace_level(&mut self) -> Result<()> {
        self.attach_tracepoint("find_namespace_level", "sched_switch", Level::Off)?;
        for _ in 0..1000 {
            // Going to sleep runs the program in this task.
            std::thread::sleep(std::time::Duration::from_millis(1));
            if self.array::<u32>("NAMESPACE_LEVEL")?.get(&0, 0)? != 0 {
                self.hooks.truncate(0);
                return Ok(());
            }
        }
        bail!("datool's pid namespace could not be found")
    }

    /// Loads a copy of a probe program. With `cookie`, that constant replaces the helper's call.
    pub(in crate::capture) fn instance(
        &self,
        name: &str,
        hook: Hook,
        cookie: Option<u32>,
    ) -> io::Result<OwnedFd> {
        let mut instructions = self.linked[name].clone();
        for instruction in &mut instructions {
            let asks_for_cookie =
                is_helper_call(instruction, bpf_func_id::BPF_FUNC_get_attach_cookie as i32);
            if let Some(cookie) = cookie.filter(|_| asks_for_cookie) {
                (instruction.code, instruction.imm) = (MOVE_CONSTANT, cookie as i32);
            }
        }
        sys::load_program("datool_probe", &instructions, hook, name == SLEEPABLE_USER_PROBE)
    }

    pub(in crate::capture) fn count_misses_of(&mut self, program: OwnedFd) {
        self.loaded.push(program);
    }

    fn shared_instance(&mut self, name: &'static str) -> Option<BorrowedFd<'_>> {
        if !self.shared.contains_key(name) {
            self.shared.insert(name, self.instance(name, Hook::PerfEvent, None).ok());
        }
        self.shared[name].as_ref().map(OwnedFd::as_fd)
    }

    /// Lets user probes bring in the pages that they read, if the kernel allows that.
    pub(in crate::capture) fn prefer_sleepable_probes(&mut self) {
        if self.shared_instance(SLEEPABLE_USER_PROBE).is_some() {
            self.user_probe = SLEEPABLE_USER_PROBE;
        }
    }

    pub(in crate::capture) fn has_cookies(&mut self) -> bool {
        self.shared_instance(self.user_probe).is_some()
    }

    /// The program for a kprobe or a classic uprobe, and the cookie, unless that is built into it.
    pub(in crate::capture) fn for_perf_event(
        &mut self,
        name: &'static str,
        cookie: u32,
    ) -> io::Result<(OwnedFd, Option<u32>)> {
        match self.shared_instance(name) {
            Some(program) => Ok((program.try_clone_to_owned()?, Some(cookie))),
            None => Ok((self.instance(name, Hook::PerfEvent, Some(cookie))?, None)),
        }
    }

    /// The result keeps it attached.
    pub(in crate::capture) fn attach_kprobe(
        &mut self,
        point: &sys::AttachPoint<'_>,
        is_return: bool,
        cookie: u32,
    ) -> io::Result<OwnedFd> {
        let (program, cookie) = self.for_perf_event("kernel_probe", cookie)?;
        sys::attach_probe(program.as_fd(), point, is_return, cookie)
    }

    /// `level` is the lowest that needs it.
    pub(in crate::capture) fn attach_tracepoint(
        &mut self,
        name: &str,
        tracepoint: &str,
        level: Level,
    ) -> Result<()> {
        if !self.for_tracepoints.contains_key(name) {
            let program = sys::load_program(name, &self.linked[name], Hook::Tracepoint, false)
                .with_context(|| format!("cannot load {name}"))?;
            self.for_tracepoints.insert(name.into(), program);
        }
        let program = self.for_tracepoints[name].try_clone()?;
        Ok(self.hooks.add(program, Place::Tracepoint(tracepoint.into()), level)?)
    }

    pub(in crate::capture) fn misses(&self) -> io::Result<u64> {
        let programs = self
            .loaded
            .iter()
            .chain(self.shared.values().flatten())
            .chain(self.for_tracepoints.values());
        programs.map(|program| sys::program_misses(program.as_fd())).sum()
    }

    pub(in crate::capture) fn map_descriptor(&self, name: &str) -> Result<BorrowedFd<'_>> {
        Ok(map_data(self.map(name)?)?.fd().as_fd())
    }

    fn map(&self, name: &str) -> Result<&Map> {
        self.ebpf.map(name).with_context(|| format!("the eBPF object has no map {name}"))
    }

    /// The map through a descriptor of its own, so that it works while another thread is busy with the programs.
    pub(super) fn own_map<M: TryFrom<Map, Error = MapError>>(&self, name: &str) -> Result<M> {
        let data = MapData::from_fd(self.map_descriptor(name)?.try_clone_to_owned()?)?;
        Ok(Map::from_map_data(data)?.try_into()?)
    }

    pub(super) fn array<V: aya::Pod>(&mut self, name: &str) -> Result<Array<&mut MapData, V>> {
        Ok(self
            .ebpf
            .map_mut(name)
            .with_context(|| format!("the eBPF object has no map {name}"))?
            .try_into()?)
    }

    /// At any time: the programs may be writing the states of other processes meanwhile.
    pub(in crate::capture) fn set_process_state(&mut self, pid: u32, state: u8) -> Result<()> {
        Ok(sys::set_in_array(self.map_descriptor("PROCESSES")?, pid, state)?)
    }

    /// Likewise. The trace must have owners.
    pub(in crate::capture) fn set_owner(&mut self, pid: u32, owner: OwnerId) -> Result<()> {
        Ok(sys::set_in_array(self.map_descriptor("OWNERS")?, pid, owner)?)
    }

    pub(in crate::capture) fn owner_of(&mut self, pid: u32) -> Result<OwnerId> {
        let row = self
            .array::<[OwnerId; PIDS_PER_ROW]>("OWNERS")?
            .get(&(pid / PIDS_PER_ROW as u32), 0)?;
        Ok(row[pid as usize % PIDS_PER_ROW])
    }

    /// Has the programs announce each untraced process that starts a program with this name or path.
    pub(in crate::capture) fn await_name(&mut self, name: &str) -> Result<()> {
        let comm = Comm::new(name.rsplit('/').next().unwrap_or(name).as_bytes());
        let mut names: aya::maps::HashMap<MapData, [u8; 16], u8> = self.own_map("WANTED_NAMES")?;
        Ok(names.insert(comm.0, 1, 0)?)
    }

    /// Says which waits get a stack from now on.
    pub(in crate::capture) fn set_wait_rule(&mut self, waits: WaitSource) -> Result<()> {
        Ok(self.array::<[u64; 2]>("WAIT_RULE")?.set(0, [waits.min_ns, waits.period_ns], 0)?)
    }

    /// For [`ProbeSpec::reads`].
    pub(in crate::capture) fn row_of(&mut self, list: Option<&ReadList>) -> Result<u32> {
        let Some(list) = list else { return Ok(0) };
        let row = self.reads.row_of(list)?;
        self.write_reads().map(|()| row.into())
    }

    fn write_reads(&mut self) -> Result<()> {
        for (row, bytes) in self.reads.take_unwritten() {
            self.array::<ReadListBytes>("READS")?.set(row.into(), bytes, 0)?;
        }
        Ok(())
    }

    pub(in crate::capture) fn set_probe_spec(&mut self, slot: u32, spec: ProbeSpec) -> Result<()> {
        let bytes: [u8; size_of::<ProbeSpec>()] = zerocopy::transmute!(spec);
        Ok(self.array::<[u8; size_of::<ProbeSpec>()]>("PROBES")?.set(slot, bytes, 0)?)
    }

    /// The pid, the tid and the final value of each losing thread's counter, as records have it.
    pub(in crate::capture) fn losses_by_thread(&mut self) -> Result<Vec<(u32, u32, u32)>> {
        let unowned = self.array::<u64>("COUNTERS")?.get(&counter::LOST_UNOWNED, 0)?;
        let losses = aya::maps::HashMap::<_, u64, u64>::try_from(self.map("LOSSES")?)?;
        let entry = |(thread, own): (u64, u64)| {
            ((thread >> 32) as u32, thread as u32, (own + unowned) as u32)
        };
        Ok(losses.iter().map(|found| found.map(entry)).collect::<Result<_, _>>()?)
    }
}
