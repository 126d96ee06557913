//! All that one probe reads: as a list for the kernel side, and how to make values of its record.

use datool_common::{
    MAX_NUMBERS, MAX_TEXT_BYTES, MAX_TEXTS, NO_REGISTER, Read, ReadList, TEXT_SLOT_BYTES,
    ValueRecord,
};

use super::{
    place::{Bits, Chain},
    registers::C_ARGUMENTS,
};
use crate::event::{Value, ValueName};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::symbols) enum NumberKind {
    Signed,
    Unsigned,
    Pointer,
    Bool,
    Float,
}

/// How to get one value.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::symbols) enum Source {
    Number {
        bits: Bits,
        kind: NumberKind,
    },
    /// An integer of 128 bits.
    Wide {
        low: Bits,
        high: Bits,
        is_signed: bool,
    },
    /// Unless it `is_counted`, it ends at a zero byte, and `length` is only a limit.
    Text {
        address: Chain,
        length: Bits,
        is_counted: bool,
    },
}

/// Where in a record a number is.
#[derive(Clone, Copy, Debug)]
struct Field {
    index: usize,
    first_bit: u32,
    bits: u32,
}

#[derive(Clone, Copy, Debug)]
enum Format {
    Number(Field, NumberKind),
    /// The low half, the high half, and whether it is signed.
    Wide(Field, Field, bool),
    /// With its place among the strings, and its length.
    Text(usize, Field),
    Unavailable,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Reads {
    pub(crate) names: Vec<ValueName>,
    list: ReadList,
    formats: Vec<Format>,
}

impl Field {
    /// Extended with its sign, or with zeros.
    fn read(self, record: &ValueRecord, is_signed: bool) -> Option<u64> {
        let at_top = record.numbers[self.index] << (64 - self.first_bit - self.bits);
        let number = match is_signed {
            true => (at_top.cast_signed() >> (64 - self.bits)).cast_unsigned(),
            false => at_top >> (64 - self.bits),
        };
        (record.has_failed[self.index] == 0).then_some(number)
    }
}

impl Reads {
    /// Takes each value's expression, and its source if it has one. Calls `left_out` with those for
    /// which there is no room.
    pub(in crate::symbols) fn new(
        values: Vec<(String, Option<Source>)>,
        mut left_out: impl FnMut(&str),
    ) -> Self {
        let is_text = |source: &Option<Source>| matches!(source, Some(Source::Text { .. }));
        let texts = values.iter().filter(|(_, source)| is_text(source)).count().min(MAX_TEXTS);
        let mut reads = Self::default();
        reads.list.numbers = 2 * texts as u16;
        for (expression, source) in values {
            let is_text = is_text(&source);
            let format = source.map(|source| reads.add(&source));
            if matches!(format, Some(None)) {
                left_out(&expression);
            }
            reads.formats.push(format.flatten().unwrap_or(Format::Unavailable));
            reads.names.push(ValueName { expression, is_text });
        }
        reads
    }

    fn add(&mut self, source: &Source) -> Option<Format> {
        match source {
            Source::Number { bits, kind } => Some(Format::Number(self.add_number(bits)?, *kind)),
            Source::Wide { low, high, is_signed } => {
                Some(Format::Wide(self.add_number(low)?, self.add_number(high)?, *is_signed))
            }
            Source::Text { address, length, is_counted } => {
                let text = Some(usize::from(self.list.texts)).filter(|it| *it < MAX_TEXTS)?;
                self.list.texts += 1;
                self.list.is_counted[text] = (*is_counted).into();
                self.set(2 * text, &Bits::all_of(address.clone()));
                Some(Format::Text(text, self.set(2 * text + 1, length)))
            }
        }
    }

    fn add_number(&mut self, bits: &Bits) -> Option<Field> {
        let index = Some(usize::from(self.list.numbers)).filter(|it| *it < MAX_NUMBERS)?;
        self.list.numbers += 1;
        Some(self.set(index, bits))
    }

    fn set(&mut self, index: usize, Bits { chain, first, count }: &Bits) -> Field {
        let load = |number: usize| chain.loads.get(number).copied().unwrap_or_default();
        self.list.reads[index] = Read {
            offsets: std::array::from_fn(|number| load(number).offset.cast_unsigned()),
            addend: chain.addend.cast_unsigned(),
            load_bytes: std::array::from_fn(|number| load(number).bytes),
            is_distance: std::array::from_fn(|number| load(number).is_distance.into()),
            index_register: chain.index.map_or(0, |(register, _)| register),
            scale: chain.index.map_or(0, |(_, scale)| scale),
            register: chain.register.unwrap_or(NO_REGISTER),
        };
        Field { index, first_bit: *first, bits: *count }
    }

    pub(crate) fn list(&self) -> &ReadList {
        &self.list
    }

    /// fentry has no registers, but an array of those that hold arguments. `None` if that is not enough.
    pub(crate) fn list_for_fentry(&self) -> Option<ReadList> {
        let mut list = self.list;
        for read in
            list.reads[..list.numbers.into()].iter_mut().filter(|it| it.register != NO_REGISTER)
        {
            read.register = C_ARGUMENTS.iter().position(|it| *it == read.register)? as u16;
        }
        Some(list)
    }

    /// A bit for each register that it starts from.
    pub(in crate::symbols) fn registers(&self) -> u32 {
        let reads = self.list.reads[..self.list.numbers.into()].iter();
        reads.fold(0, |all, read| all | 1_u32.checked_shl(read.register.into()).unwrap_or(0))
    }

    /// `slots` are the bytes after the record.
    pub(crate) fn pack(&self, record: &ValueRecord, slots: &[u8], out: &mut Vec<u8>) {
        let mut digits = String::new();
        for format in &self.formats {
            let value = match *format {
                Format::Wide(low, high, is_signed) => {
                    wide([low, high], is_signed, record, &mut digits)
                }
                Format::Number(field, kind) => number(field, kind, record),
                Format::Text(text, length) => self.text(text, length, record, slots),
                Format::Unavailable => Some(Value::Unavailable),
            };
            value.unwrap_or(Value::Unreadable).pack(out);
        }
    }

    fn text<'a>(
        &self,
        text: usize,
        length: Field,
        record: &ValueRecord,
        slots: &'a [u8],
    ) -> Option<Value<'a>> {
        let address = Field { index: 2 * text, first_bit: 0, bits: 64 }.read(record, false)?;
        let (mut length, is_counted) =
            (length.read(record, false)?, self.list.is_counted[text] != 0);
        match (address, length) {
            (_, 0) => return Some(Value::Text { bytes: &[], is_cut: false }),
            (0, _) => return Some(Value::Null),
            _ => {}
        }
        let copied = usize::try_from(record.text_bytes[text]).ok()?;
        if !is_counted {
            length = length.min(copied.checked_sub(1)? as u64);
        }
        let kept = length.min(MAX_TEXT_BYTES.min(copied) as u64) as usize;
        let bytes = slots.get(text * TEXT_SLOT_BYTES..)?.get(..kept)?;
        Some(Value::Text { bytes, is_cut: length > kept as u64 })
    }
}

/// One that does not fit into 64 bits becomes a text, which is kept in `digits`.
fn wide<'a>(
    [low, high]: [Field; 2],
    is_signed: bool,
    record: &ValueRecord,
    digits: &'a mut String,
) -> Option<Value<'a>> {
    let number = u128::from(high.read(record, false)?) << 64 | u128::from(low.read(record, false)?);
    let narrow = match is_signed {
        true => i64::try_from(number.cast_signed()).map(Value::Signed),
        false => u64::try_from(number).map(Value::Unsigned),
    };
    *digits = if is_signed { number.cast_signed().to_string() } else { number.to_string() };
    Some(narrow.unwrap_or(Value::Text { bytes: digits.as_bytes(), is_cut: false }))
}

fn number(field: Field, kind: NumberKind, record: &ValueRecord) -> Option<Value<'static>> {
    let number = field.read(record, kind == NumberKind::Signed)?;
    Some(match kind {
        NumberKind::Signed => Value::Signed(number.cast_signed()),
        NumberKind::Unsigned => Value::Unsigned(number),
        NumberKind::Pointer => Value::Pointer(number),
        NumberKind::Bool => Value::Bool(number != 0),
        NumberKind::Float if field.bits == 32 => Value::Float(f32::from_bits(number as u32).into()),
        NumberKind::Float => Value::Float(f64::from_bits(number)),
    })
}
