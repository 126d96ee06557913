//! What DWARF's locations say about a parameter at its function's entry.
//!
//! They often describe only what holds after the prologue. So one is believed as it stands only if it is a
//! register that carries arguments, or in the caller's frame. For a place in the function's own frame, the
//! prologue's instructions tell where the bytes there came from.

use std::{cell::OnceCell, collections::BTreeSet};

use gimli::{AttributeValue, Operation, constants::*};

use super::{
    abi::Convention,
    dwarf_types::DwarfType,
    pieces::AtEntry,
    place::{At, Chain, IN_FLOAT_REGISTER, OPTIMISED_OUT, ValuePlace},
    registers::{self, C_ARGUMENTS, CALLERS_FRAME_BYTES, GO_ARGUMENTS, Register, STACK_POINTER},
    types::Flat,
};
use crate::symbols::{
    code::{
        arguments,
        prologue::{Address, Origin, Prologue, Prologues},
    },
    elf::{DwarfBytes, Entry},
};

/// Of a larger parameter, only so much is followed through a prologue.
const MAX_TRACED_BYTES: u64 = 4096;

pub(super) enum Location {
    AtEntry(ValuePlace),
    /// It stays in the function's own frame, where the prologue has put it. With where that took it from,
    /// as far as that is known.
    InFrame(Option<ValuePlace>),
    /// It has a place only further on.
    Later,
    /// What DWARF states may be the result of an assignment, and not what the caller has passed.
    Doubtful,
    Absent,
}

impl Location {
    pub(super) fn place(&self) -> Option<&ValuePlace> {
        match self {
            Self::AtEntry(place) | Self::InFrame(Some(place)) => Some(place),
            _ => None,
        }
    }

    pub(super) fn into_place(self) -> Option<ValuePlace> {
        self.place().cloned()
    }
}

/// For a parameter that the compiler knows to be the same in every call.
fn constant(parameter: Entry<'_>, bytes: u64) -> Option<ValuePlace> {
    match parameter.attribute(DW_AT_const_value)? {
        AttributeValue::Block(block) => Some(ValuePlace::of_constant(&block)),
        AttributeValue::Data16(number) => Some(ValuePlace::of_constant(&number.to_le_bytes())),
        // Only this form says that the number is negative, and so what its further bytes are.
        AttributeValue::Sdata(number) => {
            Some(ValuePlace::of_constant(&i128::from(number).to_le_bytes()))
        }
        _ if bytes <= 8 => {
            Some(ValuePlace::of_constant(&parameter.number(DW_AT_const_value)?.to_le_bytes()))
        }
        _ => None,
    }
}

/// What has made a function.
#[derive(Clone, Copy)]
pub(super) struct Compiler {
    pub(super) is_gcc: bool,
    is_optimising: bool,
}

impl Compiler {
    fn of(function: Entry<'_>) -> Self {
        let producer = function.unit_root().and_then(|unit| unit.text(DW_AT_producer));
        let producer = producer.unwrap_or_default();
        // gcc lists its flags. LLVM describes a function's calls only when it optimises.
        let is_gcc = producer.starts_with("GNU ");
        let level = producer.split(' ').rfind(|flag| flag.starts_with("-O"));
        let describes_calls =
            function.has_flag(DW_AT_call_all_calls) || function.has_flag(DW_AT_GNU_all_call_sites);
        let is_optimising =
            if is_gcc { level.is_some_and(|it| it != "-O0") } else { describes_calls };
        Self { is_gcc, is_optimising }
    }
}

/// Finds those of one function.
pub(super) struct Locations<'a> {
    function: Entry<'a>,
    address: u64,
    convention: Convention,
    pub(super) compiler: Compiler,
    /// Whether the compiler knows all its callers, and so may have put their constants into it.
    may_get_constants: bool,
    prologues: Option<&'a Prologues<'a>>,
    prologue: OnceCell<Option<Prologue>>,
}

impl<'a> Locations<'a> {
    pub(super) fn new(
        function: Entry<'a>,
        address: u64,
        convention: Convention,
        is_rewritten: bool,
        prologues: Option<&'a Prologues<'a>>,
    ) -> Self {
        let may_get_constants = match convention {
            Convention::C => is_rewritten || function.inherited(DW_AT_external).is_none(),
            Convention::Rust => true,
            Convention::Go => false,
        };
        // Go's prologue begins with a branch.
        let prologues = prologues.filter(|_| convention != Convention::Go);
        Self {
            function,
            address,
            convention,
            compiler: Compiler::of(function),
            may_get_constants,
            prologues,
            prologue: OnceCell::new(),
        }
    }

    pub(super) fn of_all(
        &self,
        parameters: &[Entry<'_>],
        kinds: &[DwarfType<'_>],
    ) -> Vec<Location> {
        let of_one = |(parameter, kind): (&Entry<'_>, &DwarfType<'_>)| {
            self.of_one(*parameter, &Flat::of(*kind))
        };
        let mut all = Vec::from_iter(parameters.iter().zip(kinds).map(of_one));
        // An optimiser may leave out the first store to a parameter that is assigned another's value.
        let firsts = Vec::from_iter(all.iter().map(|it| it.place()?.bits(0, 8).ok()));
        for (location, first) in all.iter_mut().zip(&firsts) {
            let is_shared = firsts.iter().filter(|other| *other == first).count() > 1;
            if first.is_some() && is_shared && matches!(location, Location::InFrame(_)) {
                *location = Location::InFrame(None);
            }
        }
        for index in self.out_of_order(&all) {
            all[index] = Location::Doubtful;
        }
        all
    }

    /// An optimiser does an assignment such as `a = b` without an instruction, so DWARF has the new value
    /// from the entry on. Returns the parameters that may be like that: each has a register that is also
    /// another's, or that comes on the wrong side of another's.
    fn out_of_order(&self, all: &[Location]) -> BTreeSet<usize> {
        let ranks = |location: &Location| {
            let Location::AtEntry(ValuePlace(pieces)) = location else { return None };
            let ranks = pieces.iter().filter_map(|(_, at)| match at {
                At::Number(chain) | At::Shifted(chain, _) if chain.loads.is_empty() => {
                    self.arguments().iter().position(|register| Some(*register) == chain.register)
                }
                _ => None,
            });
            Some((ranks.clone().min()?, ranks.max()?))
        };
        let ranks = Vec::from_iter(all.iter().map(ranks));
        let mut found = BTreeSet::new();
        for (index, own) in ranks.iter().enumerate() {
            for (later_index, later) in ranks.iter().enumerate().skip(index + 1) {
                if own.zip(*later).is_some_and(|((_, last), (first, _))| first <= last) {
                    found.extend([index, later_index]);
                }
            }
        }
        found
    }

    /// The same for an assignment such as `text++` or `count = 0`.
    fn is_assigned(&self, place: &ValuePlace) -> bool {
        place.0.iter().any(|(_, at)| match at {
            At::Number(chain) | At::Shifted(chain, _) => match chain.register {
                Some(STACK_POINTER) => false,
                Some(_) => chain.addend != 0,
                None => !self.may_get_constants,
            },
            At::Memory(_) | At::Nowhere(_) => false,
        })
    }

    fn of_one(&self, parameter: Entry<'_>, flat: &Flat<DwarfType<'_>>) -> Location {
        let location = match constant(parameter, flat.bytes) {
            Some(place) => Location::AtEntry(place),
            None => self.stated(parameter, flat),
        };
        match location.place() {
            Some(place) if self.is_assigned(place) => Location::Doubtful,
            Some(place) if self.may_be_left_out(place, flat) => Location::Absent,
            _ => location,
        }
    }

    /// An optimiser does not fill in an object in memory if it sees that the function never looks at it.
    fn may_be_left_out(&self, place: &ValuePlace, flat: &Flat<DwarfType<'_>>) -> bool {
        let (Some(Prologues { file, .. }), [(_, At::Memory(chain)), ..]) =
            (self.prologues, &place.0[..])
        else {
            return false;
        };
        let is_unused = |start: i64, bytes: u64| {
            let slots = start..start.saturating_add_unsigned(bytes);
            arguments::uses_stack(file, self.address, slots) == Some(false)
        };
        match (self.compiler, chain.register, &chain.loads[..]) {
            (Compiler { is_optimising: false, .. }, ..) => false,
            (Compiler { is_gcc: false, .. }, Some(STACK_POINTER), []) => {
                is_unused(chain.addend, flat.bytes)
            }
            _ if !flat.stays_in_memory => false,
            (_, Some(STACK_POINTER), [slot]) => is_unused(slot.offset, 8),
            (_, Some(register), []) => {
                arguments::uses_register(file, self.address, register) == Some(false)
            }
            _ => false,
        }
    }

    /// Where LLVM gives one place for the whole function, that holds only once the first instructions have
    /// put the parameter there.
    fn is_moved_in(&self, place: &ValuePlace) -> bool {
        let Some(prologue) = self.whole_prologue() else { return false };
        place.0.iter().any(|(_, at)| match at {
            // The same goes for a place on the caller's stack into which it stores a register.
            At::Memory(chain)
                if chain.register == Some(STACK_POINTER) && chain.loads.is_empty() =>
            {
                let address =
                    Address::CALLERS_FRAME.plus(chain.addend.wrapping_sub(CALLERS_FRAME_BYTES));
                !matches!(prologue.first_origin(address), Origin::Memory(..) | Origin::Unknown)
            }
            _ if self.compiler.is_gcc => false,
            At::Number(chain) | At::Shifted(chain, _) | At::Memory(chain) => {
                let register = chain.register.filter(|register| *register != STACK_POINTER);
                register.is_some_and(|it| prologue.origins_in(it)[0] != Origin::Register(it, 0))
            }
            At::Nowhere(_) => false,
        })
    }

    fn whole_prologue(&self) -> Option<&Prologue> {
        let prologues = self.prologues?;
        self.prologue.get_or_init(|| prologues.read(self.address, u64::MAX)).as_ref()
    }

    fn stated(&self, parameter: Entry<'_>, flat: &Flat<DwarfType<'_>>) -> Location {
        let Some(location) = parameter.attribute(DW_AT_location) else { return Location::Absent };
        // Where the caller leaves an object's address on the stack, LLVM says that the object lies there.
        let may_be_by_address = match self.convention {
            Convention::C => flat.stays_in_memory,
            Convention::Rust => flat.bytes > 8 && flat.leaves.len() != 1,
            Convention::Go => false,
        };
        let reader = AtEntry {
            arguments: self.arguments(),
            has_fixed_frame_base: matches!(self.frame_base(), Some(Operation::CallFrameCFA)),
            may_be_by_address,
        };
        let is_single = location.exprloc_value().is_some();
        let place = reader.place(parameter, self.address, flat.bytes);
        if let Some(place) = place.filter(|place| !(is_single && self.is_moved_in(place))) {
            return Location::AtEntry(place);
        }
        let traced = self.traced(parameter, flat.bytes, may_be_by_address);
        let is_in_frame = location.exprloc_value().is_some_and(|expression| {
            let mut operations = expression.operations(parameter.encoding());
            let first = operations.next();
            let rest = operations.next();
            matches!(
                first,
                Ok(Some(Operation::FrameOffset { .. } | Operation::RegisterOffset { .. }))
            ) && matches!(rest, Ok(None | Some(Operation::Deref { .. })))
        });
        match traced {
            _ if is_in_frame => Location::InFrame(traced),
            Some(place) => Location::AtEntry(place),
            None => Location::Later,
        }
    }

    fn arguments(&self) -> &'static [Register] {
        if self.convention == Convention::Go { GO_ARGUMENTS } else { C_ARGUMENTS }
    }

    /// The first operation of the address that the function's frame offsets count from.
    fn frame_base(&self) -> Option<Operation<DwarfBytes>> {
        let base = self.function.attribute(DW_AT_frame_base)?.exprloc_value()?;
        base.operations(self.function.encoding()).next().ok()?
    }

    /// For a parameter that is in memory after the prologue.
    fn traced(
        &self,
        parameter: Entry<'_>,
        bytes: u64,
        may_be_by_address: bool,
    ) -> Option<ValuePlace> {
        let (prologues, whole) = (self.prologues?, self.whole_prologue()?);
        let first_address = parameter.first_located_address();
        let expression = parameter.location_at(first_address.unwrap_or(self.address))?;
        let mut operations = expression.operations(parameter.encoding());
        let first = operations.next().ok()??;
        let is_by_address = match operations.next().ok()? {
            Some(Operation::Deref { size: 8, .. }) => true,
            Some(_) => return None,
            None => false,
        };
        if operations.next().ok()?.is_some() {
            return None;
        }
        // In a list, the place is that of one moment.
        let until_then;
        let prologue = match first_address {
            Some(address) => {
                until_then =
                    prologues.read(self.address, address).filter(|it| it.end == address)?;
                &until_then
            }
            None => whole,
        };
        let address_in = |register| prologue.address_in(registers::of_dwarf(register)?);
        let address = match (first, self.frame_base()) {
            (Operation::RegisterOffset { register, offset, .. }, _) => match address_in(register) {
                Some(address) => address.plus(offset),
                None if is_by_address => return None,
                // The caller has passed the address on the stack.
                None => {
                    let origins = prologue.origins_in(registers::of_dwarf(register)?);
                    let pointer = self.place_of(origins.into_iter()).bits(0, 64).ok()?;
                    return Some(ValuePlace::whole(At::Memory(pointer.chain.plus(offset))));
                }
            },
            (Operation::FrameOffset { offset }, Some(Operation::CallFrameCFA)) => {
                Address::CALLERS_FRAME.plus(offset)
            }
            (Operation::FrameOffset { offset }, Some(Operation::Register { register })) => {
                address_in(register)?.plus(offset)
            }
            _ => return None,
        };
        let origins = |count: u64| {
            (0..count.min(MAX_TRACED_BYTES))
                .map(|at| prologue.first_origin(address.plus(at as i64)))
        };
        if is_by_address {
            let pointer = self.place_of(origins(8)).bits(0, 64).ok()?;
            return Some(ValuePlace::whole(At::Memory(pointer.chain)));
        }
        let place = self.place_of(origins(bytes));
        let is_on_callers_stack = !address.is_in_own_frame()
            && matches!(prologue.first_origin(address), Origin::Memory(STACK_POINTER, _));
        Some(place).filter(|place| place.is_known() && !(is_on_callers_stack && may_be_by_address))
    }

    /// Joins the bytes that lay side by side into pieces. What follows them is unknown.
    fn place_of(&self, origins: impl Iterator<Item = Origin>) -> ValuePlace {
        let is_argument = |register| self.arguments().contains(&register);
        let (mut pieces, mut last) = (Vec::new(), None);
        for (offset_bytes, origin) in (0..).zip(origins.chain([Origin::Unknown])) {
            let expected = match last.replace(origin) {
                Some(Origin::Register(register, number)) => {
                    Some(Origin::Register(register, number + 1))
                }
                Some(Origin::Memory(register, at)) => {
                    Some(Origin::Memory(register, at.wrapping_add(1)))
                }
                same => same,
            };
            let at = match origin {
                _ if expected == Some(origin) => continue,
                Origin::Register(register, 0) if is_argument(register) => {
                    At::Number(Chain::of(register))
                }
                Origin::Register(register, number) if is_argument(register) => {
                    At::Shifted(Chain::of(register), number)
                }
                Origin::Memory(STACK_POINTER, at @ CALLERS_FRAME_BYTES..) => {
                    At::Memory(Chain::of(STACK_POINTER).plus(at))
                }
                Origin::Memory(register, at) if is_argument(register) => {
                    At::Memory(Chain::of(register).plus(at))
                }
                Origin::FloatRegister => At::Nowhere(IN_FLOAT_REGISTER),
                _ => At::Nowhere(OPTIMISED_OUT),
            };
            pieces.push((offset_bytes, at));
        }
        ValuePlace(pieces)
    }
}
