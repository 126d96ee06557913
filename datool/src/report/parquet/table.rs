//! One Parquet file, written row by row. It has only types that DuckDB and Spark both know, and any
//! cell can be null.

use std::{io::Write, sync::Arc};

use parquet::{
    basic::Compression,
    data_type::{ByteArray, ByteArrayType, Int64Type},
    errors::Result,
    file::{properties::WriterProperties, writer::SerializedFileWriter},
    schema::parser::parse_message_type,
};

/// Only one group of rows is in memory.
const ROWS_PER_GROUP: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Integer,
    /// Microseconds since 1970.
    Time,
    Text,
}

#[derive(Clone)]
pub(super) enum Cell {
    Null,
    Integer(i64),
    /// Copies share their bytes.
    Text(ByteArray),
}

impl From<u64> for Cell {
    fn from(number: u64) -> Self {
        Self::Integer(number.try_into().unwrap_or(i64::MAX))
    }
}

impl From<u32> for Cell {
    fn from(number: u32) -> Self {
        Self::Integer(number.into())
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl<T: Into<Self>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

/// Its cells are in one of the two lists, without the nulls.
#[derive(Default)]
struct Column {
    integers: Vec<i64>,
    texts: Vec<ByteArray>,
    /// For each row: 0 for a null, and else 1.
    levels: Vec<i16>,
}

pub(super) struct Table<W: Write + Send> {
    writer: SerializedFileWriter<W>,
    columns: Vec<(Kind, Column)>,
}

impl<W: Write + Send> Table<W> {
    pub(super) fn new(out: W, columns: &[(&str, Kind)]) -> Result<Self> {
        let field = |(name, kind): &(&str, Kind)| match kind {
            Kind::Integer => format!("optional int64 {name};"),
            Kind::Time => format!("optional int64 {name} (TIMESTAMP(MICROS,true));"),
            Kind::Text => format!("optional binary {name} (STRING);"),
        };
        let schema = parse_message_type(&format!(
            "message datool {{ {} }}",
            String::from_iter(columns.iter().map(field))
        ))?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let writer = SerializedFileWriter::new(out, Arc::new(schema), Arc::new(properties))?;
        Ok(Self {
            writer,
            columns: columns.iter().map(|(_, kind)| (*kind, Column::default())).collect(),
        })
    }

    /// The cells are in the order of the columns.
    pub(super) fn row(&mut self, cells: impl IntoIterator<Item = Cell>) -> Result<()> {
        for ((_, column), cell) in self.columns.iter_mut().zip(cells) {
            column.levels.push((!matches!(cell, Cell::Null)).into());
            match cell {
                Cell::Null => {}
                Cell::Integer(number) => column.integers.push(number),
                Cell::Text(text) => column.texts.push(text),
            }
        }
        if self.rows() >= ROWS_PER_GROUP { self.write_group() } else { Ok(()) }
    }

    fn rows(&self) -> usize {
        self.columns[0].1.levels.len()
    }

    fn write_group(&mut self) -> Result<()> {
        let (mut group, mut columns) = (self.writer.next_row_group()?, self.columns.iter_mut());
        while let (Some(mut out), Some((kind, column))) = (group.next_column()?, columns.next()) {
            let Column { integers, texts, levels } = std::mem::take(column);
            match kind {
                Kind::Text => {
                    out.typed::<ByteArrayType>().write_batch(&texts, Some(&levels), None)?
                }
                Kind::Integer | Kind::Time => {
                    out.typed::<Int64Type>().write_batch(&integers, Some(&levels), None)?
                }
            };
            out.close()?;
        }
        group.close().map(drop)
    }

    pub(super) fn finish(mut self) -> Result<()> {
        if self.rows() > 0 {
            self.write_group()?;
        }
        self.writer.close().map(drop)
    }
}
