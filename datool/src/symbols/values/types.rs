//! Types as DWARF and BTF have them in common. Each is described only when it is needed.

use crate::event::ReturnRule;

/// Stands for a type.
pub(in crate::symbols) trait Typed: Copy {
    /// Behind any typedefs and qualifiers.
    fn describe(self) -> Type<Self>;
}

pub(in crate::symbols) struct Type<T> {
    pub(in crate::symbols) name: String,
    pub(in crate::symbols) bytes: u64,
    /// Zero unless the source asks for one.
    pub(in crate::symbols) alignment_bytes: u64,
    pub(in crate::symbols) shape: Shape<T>,
}

pub(in crate::symbols) enum Shape<T> {
    Void,
    Integer {
        is_signed: bool,
    },
    Bool,
    Float,
    /// `None` points to `void`.
    Pointer(Option<T>),
    /// It stands for what it points to.
    Reference(T),
    Array(T),
    Struct(Struct<T>),
    /// libstdc++'s `std::string`, whose members clang leaves to the library's own debug information.
    GnuString,
    Unknown,
}

pub(in crate::symbols) struct Struct<T> {
    pub(in crate::symbols) members: Vec<Member<T>>,
    /// A C++ class whose copies run code, which is therefore never passed in registers.
    pub(in crate::symbols) stays_in_memory: bool,
    /// A Rust enum, whose members depend on its state.
    pub(in crate::symbols) has_variants: bool,
}

pub(in crate::symbols) struct Member<T> {
    /// Empty for a base class, and for a struct or a union whose members count as its owner's.
    pub(in crate::symbols) name: String,
    pub(in crate::symbols) offset_bits: u64,
    /// For a bit field.
    pub(in crate::symbols) bits: Option<u64>,
    pub(in crate::symbols) kind: T,
    /// Its own members count as its owner's although it has a name, as in Go.
    pub(in crate::symbols) is_embedded: bool,
    /// For a virtual base class, in place of an offset: see `Chain::virtual_base`.
    pub(in crate::symbols) virtual_slot_bytes: Option<i64>,
}

/// A part of a type that has no parts.
pub(super) struct Leaf<T> {
    /// Of the innermost member.
    pub(super) name: String,
    pub(super) offset_bytes: u64,
    pub(super) is_bit_field: bool,
    pub(super) is_in_array: bool,
    pub(super) kind: Type<T>,
}

/// All that a calling convention asks about a type.
pub(super) struct Flat<T> {
    /// Only the first of a long array.
    pub(super) leaves: Vec<Leaf<T>>,
    pub(super) bytes: u64,
    pub(super) alignment_bytes: u64,
    pub(super) stays_in_memory: bool,
    pub(super) has_variants: bool,
    pub(super) has_unknown_part: bool,
    /// A type can be made to contain itself.
    steps_left: u32,
}

impl<T: Typed> Flat<T> {
    const MAX_DEPTH: u32 = 32;
    /// No longer array fits into registers.
    const MAX_ELEMENTS: u64 = 16;

    pub(super) fn of(kind: T) -> Self {
        let kind = kind.describe();
        let mut flat = Self {
            leaves: Vec::new(),
            bytes: kind.bytes,
            alignment_bytes: 1,
            stays_in_memory: false,
            has_variants: false,
            has_unknown_part: false,
            steps_left: 4096,
        };
        let whole = Leaf {
            name: String::new(),
            offset_bytes: 0,
            is_bit_field: false,
            is_in_array: false,
            kind,
        };
        flat.add(whole, 0);
        flat
    }

    fn add(&mut self, part: Leaf<T>, depth: u32) {
        self.steps_left = self.steps_left.saturating_sub(1);
        self.alignment_bytes = self.alignment_bytes.max(part.kind.alignment_bytes);
        let inner = |offset_bytes: u64, kind: T| Leaf {
            name: String::new(),
            offset_bytes: part.offset_bytes.saturating_add(offset_bytes),
            kind: kind.describe(),
            ..part
        };
        match &part.kind.shape {
            _ if self.steps_left == 0 || depth > Self::MAX_DEPTH => self.has_unknown_part = true,
            Shape::Unknown => self.has_unknown_part = true,
            Shape::GnuString => self.stays_in_memory = true,
            Shape::Void => {}
            Shape::Array(element) => {
                let step_bytes = element.describe().bytes.max(1);
                let count = (part.kind.bytes / step_bytes).min(Self::MAX_ELEMENTS);
                for index in 0..count {
                    self.add(
                        Leaf {
                            is_in_array: count > 1 || part.is_in_array,
                            ..inner(index * step_bytes, *element)
                        },
                        depth + 1,
                    );
                }
            }
            Shape::Struct(Struct { members, stays_in_memory, has_variants }) => {
                self.stays_in_memory |= stays_in_memory;
                self.has_variants |= has_variants;
                for Member { name, offset_bits, bits, kind, .. } in
                    members.iter().take(self.steps_left as usize)
                {
                    let (name, is_bit_field) = (name.clone(), bits.is_some());
                    self.add(
                        Leaf { name, is_bit_field, ..inner(offset_bits / 8, *kind) },
                        depth + 1,
                    );
                }
            }
            _ if part.kind.bytes == 0 => {}
            _ => {
                self.alignment_bytes = self.alignment_bytes.max(part.kind.bytes.min(16));
                self.leaves.push(part);
            }
        }
    }
}

impl<T: Typed> Type<T> {
    pub(in crate::symbols) fn nameless(bytes: u64, shape: Shape<T>) -> Self {
        Self { name: String::new(), bytes, alignment_bytes: 0, shape }
    }

    pub(super) fn is_float(&self) -> bool {
        matches!(self.shape, Shape::Float)
    }

    pub(super) fn is_byte(&self) -> bool {
        matches!(self.shape, Shape::Integer { .. }) && self.bytes == 1
    }

    /// Other bytes are as likely to be binary data.
    pub(super) fn is_character(&self) -> bool {
        self.is_byte() && self.name == "char"
    }

    /// What counts as failure in a result of this type.
    pub(in crate::symbols) fn return_rule(&self) -> ReturnRule {
        match (&self.shape, self.bytes) {
            (Shape::Pointer(_) | Shape::Reference(_), _) => ReturnRule::Pointer,
            (Shape::Bool, _) => ReturnRule::Bool,
            (Shape::Integer { is_signed: false }, ..=8) => ReturnRule::Unsigned,
            (Shape::Integer { .. }, 1) => ReturnRule::Char,
            (Shape::Integer { .. }, 2) => ReturnRule::Short,
            (Shape::Integer { .. }, 4) => ReturnRule::Int,
            (Shape::Integer { .. }, 8) => ReturnRule::Long,
            _ => ReturnRule::Void,
        }
    }
}
