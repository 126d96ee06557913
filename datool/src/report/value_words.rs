//! Values as people and programs read them. Whatever bytes they have, they stay text.

use serde_json::{Value as Json, json};

use super::printable;
use crate::{analysis::Values, event::Value};

/// Why a value is missing or not whole.
pub(super) fn mark(value: Value<'_>) -> Option<&'static str> {
    match value {
        Value::Unreadable => Some("unreadable"),
        Value::Unavailable => Some("unavailable"),
        Value::Null => Some("null"),
        Value::Text { is_cut: true, .. } => Some("cut"),
        _ => None,
    }
}

/// Pointers are strings, which no reader rounds. A string that was cut ends in `…`.
pub(super) fn json(value: Value<'_>) -> Json {
    match value {
        Value::Unreadable | Value::Unavailable | Value::Null => Json::Null,
        Value::Signed(number) => json!(number),
        Value::Unsigned(number) => json!(number),
        Value::Pointer(address) => json!(format!("{address:#x}")),
        Value::Bool(is_true) => json!(is_true),
        Value::Float(number) if number.is_finite() => json!(number),
        Value::Float(number) => json!(number.to_string()),
        Value::Text { bytes, is_cut } => {
            json!(String::from_utf8_lossy(bytes) + if is_cut { "…" } else { "" })
        }
    }
}

/// A string is in quotes, so that it cannot pass for a mark or for another value.
pub(super) fn text(value: Value<'_>) -> String {
    match (value, json(value)) {
        (Value::Text { bytes, is_cut }, _) => {
            let quoted = String::from_utf8_lossy(bytes).replace('\\', "\\\\").replace('"', "\\\"");
            format!("\"{}\"{}", printable(&quoted), if is_cut { "… (cut)" } else { "" })
        }
        (_, Json::Null) => format!("({})", mark(value).unwrap_or_default()),
        (_, Json::String(plain)) => plain,
        (_, number) => number.to_string(),
    }
}

/// Such as `fd = 3, path = "/etc/hosts"`. Empty without values.
pub(super) fn list(values: Option<&Values>) -> String {
    let pairs = values.into_iter().flat_map(Values::iter);
    Vec::from_iter(
        pairs.map(|(name, value)| format!("{} = {}", printable(&name.expression), text(value))),
    )
    .join(", ")
}

/// Such as `read(fd = 3)`, and only the name without values.
pub(super) fn call(name: &str, values: Option<&Values>) -> String {
    if values.is_some() { format!("{name}({})", list(values)) } else { name.into() }
}
