//! The values of one call.

use std::sync::Arc;

use crate::event::{Value, ValueName};

/// The values that were read at one call, with their names. A clone shares them, and so is cheap.
#[derive(Clone, Debug)]
pub(crate) struct Values(Arc<NamedBytes>);

#[derive(Debug)]
struct NamedBytes {
    /// The names, which all calls of the site share.
    names: Arc<[ValueName]>,
    /// The packed values, one after the other in the order of `names`.
    packed: Box<[u8]>,
}

impl Values {
    pub(in crate::analysis) fn new(names: &Arc<[ValueName]>, packed: &[u8]) -> Self {
        Self(Arc::new(NamedBytes { names: Arc::clone(names), packed: packed.into() }))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&ValueName, Value<'_>)> {
        let NamedBytes { names, packed } = &*self.0;
        let mut rest = &packed[..];
        names.iter().zip(std::iter::from_fn(move || Value::unpack(&mut rest)))
    }

    pub(in crate::analysis) fn count_known(&self) -> usize {
        self.iter().filter(|(_, value)| value.is_known()).count()
    }
}

/// A value that owns its bytes, and can be a key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PackedValue(Vec<u8>);

impl PackedValue {
    pub(in crate::analysis) fn new(value: Value<'_>) -> Self {
        let mut bytes = Vec::new();
        value.pack(&mut bytes);
        Self(bytes)
    }

    pub(crate) fn get(&self) -> Value<'_> {
        Value::unpack(&mut &self.0[..]).unwrap_or(Value::Unreadable)
    }
}
