//! Reads the few things that datool needs from the kernel's type information.
//!
//! aya's reader keeps members and prototypes private, and a module's BTF only makes sense on top
//! of the kernel's. This one indexes the bytes in a single pass and decodes types on demand.

use std::io;

use crate::{
    event::ReturnRule,
    symbols::values::{
        function::Function,
        types::{self, Member, Shape, Struct, Typed},
    },
};

const DIRECTORY: &str = "/sys/kernel/btf";

const INT: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const TYPEDEF: u32 = 8;
const VOLATILE: u32 = 9;
const CONST: u32 = 10;
const RESTRICT: u32 = 11;
const FUNCTION: u32 = 12;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const SECTION: u32 = 15;
const FLOAT: u32 = 16;
const DECLARATION_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

#[derive(Clone, Default)]
pub(crate) struct Btf {
    words: Vec<u32>,
    strings: Vec<u8>,
    /// Where each type starts in `words`. Ids count from 1; 0 is `void`.
    starts: Vec<usize>,
    /// So that the search for a struct need not pass all the functions.
    ids_by_kind: [Vec<u32>; ENUM64 as usize + 1],
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    /// Of members, parameters or values.
    count: usize,
    /// The size in bytes, or the type referred to.
    size_or_type: u32,
    rest: &'a [u32],
}

impl Btf {
    pub(crate) fn of_kernel() -> io::Result<Self> {
        Self::default().with_file("vmlinux")
    }

    /// These types and a module's.
    pub(super) fn with_file(mut self, name: &str) -> io::Result<Self> {
        let bytes = std::fs::read(format!("{DIRECTORY}/{name}"))?;
        self.append(&bytes).ok_or_else(|| io::Error::other("its format is unknown"))?;
        Ok(self)
    }

    fn append(&mut self, bytes: &[u8]) -> Option<()> {
        fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
            bytes.as_chunks().0.iter().map(|word| u32::from_ne_bytes(*word))
        }
        let [_, header, types_at, types_length, strings_at, strings_length] =
            Vec::from_iter(words(bytes.get(..24)?))[..]
        else {
            return None;
        };
        let section = |at: u32, length: u32| {
            bytes.get(header as usize + at as usize..)?.get(..length as usize)
        };
        let mut next = self.words.len();
        self.words.extend(words(section(types_at, types_length)?));
        self.strings.extend(section(strings_at, strings_length)?);
        while next < self.words.len() {
            self.starts.push(next);
            let Type { kind, count, .. } = self.get(self.starts.len() as u32)?;
            next += 3 + match kind {
                INT | VARIABLE | DECLARATION_TAG => 1,
                ARRAY => 3,
                STRUCT | UNION | SECTION | ENUM64 => 3 * count,
                ENUM | PROTOTYPE => 2 * count,
                ..ENUM64 => 0,
                _ => return None,
            };
            self.ids_by_kind[kind as usize].push(self.starts.len() as u32);
        }
        Some(())
    }

    fn get(&self, id: u32) -> Option<Type<'_>> {
        let start = *self.starts.get((id as usize).checked_sub(1)?)?;
        let (&[name, info, size_or_type], rest) = self.words.get(start..)?.split_first_chunk()?;
        Some(Type {
            name,
            kind: info >> 24 & 31,
            count: info as usize & 0xffff,
            size_or_type,
            rest,
        })
    }

    fn text(&self, offset: u32) -> &[u8] {
        let rest = self.strings.get(offset as usize..).unwrap_or_default();
        &rest[..memchr::memchr(0, rest).unwrap_or(0)]
    }

    fn all(&self, kind: u32) -> impl Iterator<Item = (u32, Type<'_>)> {
        self.ids_by_kind[kind as usize].iter().filter_map(|id| Some((*id, self.get(*id)?)))
    }

    fn has_name(&self, found: &Type<'_>, name: &str) -> bool {
        let rest = self.strings.get(found.name as usize..).unwrap_or_default();
        rest.get(name.len()) == Some(&0) && rest.starts_with(name.as_bytes())
    }

    fn named(&self, kind: u32, name: &str) -> Option<Type<'_>> {
        self.get(self.id_of(kind, name)?)
    }

    /// The type behind any typedefs and qualifiers.
    fn plain(&self, id: u32) -> Option<Type<'_>> {
        let chain = std::iter::successors(self.get(id), |outer| self.get(outer.size_or_type));
        chain
            .take(32)
            .find(|found| ![TYPEDEF, VOLATILE, CONST, RESTRICT, TYPE_TAG].contains(&found.kind))
    }

    /// The byte offset of a member, which may lie inside anonymous structs and unions.
    pub(crate) fn offset_of(&self, structure: &str, member: &str) -> Option<u32> {
        self.bit_offset_of(structure, member).map(|bits| bits / 8)
    }

    /// The same in bits, for a bit field.
    pub(crate) fn bit_offset_of(&self, structure: &str, member: &str) -> Option<u32> {
        self.member_bit_offset(self.named(STRUCT, structure)?, member)
    }

    pub(crate) fn size_of(&self, structure: &str) -> Option<u32> {
        Some(self.named(STRUCT, structure)?.size_or_type)
    }

    pub(crate) fn struct_id(&self, name: &str) -> Option<u32> {
        self.id_of(STRUCT, name)
    }

    pub(crate) fn function_id(&self, name: &str) -> Option<u32> {
        self.id_of(FUNCTION, name)
    }

    fn id_of(&self, kind: u32, name: &str) -> Option<u32> {
        self.all(kind).find(|(_, found)| self.has_name(found, name)).map(|(id, _)| id)
    }

    fn member_bit_offset(&self, outer: Type<'_>, wanted: &str) -> Option<u32> {
        outer.rest.as_chunks().0.iter().take(outer.count).find_map(|&[name, id, bits]| {
            let offset = bits & 0xff_ffff;
            if name != 0 {
                return (self.text(name) == wanted.as_bytes()).then_some(offset);
            }
            let inner = self.plain(id).filter(|inner| [STRUCT, UNION].contains(&inner.kind))?;
            Some(offset + self.member_bit_offset(inner, wanted)?)
        })
    }

    pub(crate) fn tracepoint_arguments(&self, tracepoint: &str) -> Option<usize> {
        let pointer =
            self.get(self.named(TYPEDEF, &format!("btf_trace_{tracepoint}"))?.size_or_type)?;
        // The first parameter is the kernel's own.
        self.get(pointer.size_or_type)?.count.checked_sub(1)
    }

    /// The name and the id of each function.
    pub(super) fn functions(&self) -> impl Iterator<Item = (&[u8], u32)> {
        self.all(FUNCTION).map(|(id, function)| (self.text(function.name), id))
    }

    pub(super) fn return_rule(&self, function: u32) -> Option<ReturnRule> {
        let prototype = self.get(self.get(function)?.size_or_type)?;
        Some(BtfType(self, prototype.size_or_type).describe().return_rule())
    }

    pub(super) fn function(&self, function: u32) -> Option<Function<BtfType<'_>>> {
        let prototype = self.get(self.get(function)?.size_or_type)?;
        // The type 0 stands for `...`.
        let parameters =
            prototype.rest.as_chunks().0.iter().take(prototype.count).filter(|[_, id]| *id != 0);
        let parameters = parameters.map(|&[name, id]| (self.name(name), BtfType(self, id)));
        Some(Function::of_prototype(
            parameters.collect(),
            Some(BtfType(self, prototype.size_or_type)),
        ))
    }

    fn name(&self, offset: u32) -> String {
        String::from_utf8_lossy(self.text(offset)).into()
    }
}

#[derive(Clone, Copy)]
pub(super) struct BtfType<'a>(&'a Btf, u32);

impl Typed for BtfType<'_> {
    fn describe(self) -> types::Type<Self> {
        const SIGNED: u32 = 1 << 24;
        const BOOLEAN: u32 = 4 << 24;
        let Self(all, id) = self;
        let Some(Type { name, kind, count, size_or_type, rest }) = all.plain(id) else {
            return types::Type::nameless(0, Shape::Void);
        };
        let member = |&[name, id, bits]: &[u32; 3]| Member {
            name: all.name(name),
            offset_bits: (bits & 0xff_ffff).into(),
            bits: Some((bits >> 24).into()).filter(|size| *size > 0),
            kind: Self(all, id),
            is_embedded: false,
            virtual_slot_bytes: None,
        };
        let size_bytes = size_or_type.into();
        let (bytes, shape) = match (kind, rest) {
            (INT, [encoding, ..]) if encoding & BOOLEAN != 0 => (size_bytes, Shape::Bool),
            (INT, [encoding, ..]) => {
                (size_bytes, Shape::Integer { is_signed: encoding & SIGNED != 0 })
            }
            (ENUM | ENUM64, _) => (size_bytes, Shape::Integer { is_signed: true }),
            (FLOAT, _) => (size_bytes, Shape::Float),
            (POINTER, _) => {
                (8, Shape::Pointer(all.plain(size_or_type).map(|_| Self(all, size_or_type))))
            }
            (ARRAY, &[element, _, length, ..]) => (
                Self(all, element).describe().bytes * u64::from(length),
                Shape::Array(Self(all, element)),
            ),
            (STRUCT | UNION, _) => {
                let members = rest.as_chunks().0.iter().take(count).map(member).collect();
                (
                    size_bytes,
                    Shape::Struct(Struct { members, stays_in_memory: false, has_variants: false }),
                )
            }
            _ => (0, Shape::Unknown),
        };
        types::Type { name: all.name(name), ..types::Type::nameless(bytes, shape) }
    }
}
