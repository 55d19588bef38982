//! Reading FlatBuffers' tables by slot number, with every offset checked.
//!
//! The `flatbuffers` crate reads safely only through code that `flatc` generates, which building would then need.

use std::cell::Cell;

use ndgraph_runtime::files::MappedFile;
use ndgraph_shape::{Error, Result, error};

use crate::formats::import::check_record_count;

/// Tables may share vectors and strings, so a small file could otherwise be read without end.
const MOST_READS_PER_BYTE: usize = 16;

pub struct FlatBuffer<'a> {
    file: &'a MappedFile,
    bytes: &'a [u8],
    allowance: Cell<usize>,
    /// How many entries the lists of tables and strings have had so far.
    records: Cell<usize>,
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    buffer: &'a FlatBuffer<'a>,
    start: usize,
}

pub fn corrupt(detail: impl std::fmt::Display) -> Error {
    error!(Format, "the file is corrupt or cut off, or is not a SameDiff graph of 2019 or later ({detail})")
}

/// A little-endian number.
pub trait Number: Default {
    fn read(bytes: &[u8]) -> Option<Self>;
}

macro_rules! numbers {
    ($($ty:ty),+) => {$(
        impl Number for $ty {
            fn read(bytes: &[u8]) -> Option<Self> {
                bytes.try_into().ok().map(Self::from_le_bytes)
            }
        }
    )+};
}

numbers!(i8, u16, i32, u32, i64, f64);

impl<'a> FlatBuffer<'a> {
    pub fn new(file: &'a MappedFile) -> Self {
        let bytes = file.bytes();
        Self {
            file,
            bytes,
            records: Cell::new(0),
            allowance: Cell::new(bytes.len().saturating_mul(MOST_READS_PER_BYTE)),
        }
    }

    pub fn root(&'a self) -> Result<Table<'a>> {
        Ok(Table { buffer: self, start: self.follow(0)? })
    }

    fn slice(&self, start: usize, len: usize) -> Result<&'a [u8]> {
        let outside = || corrupt(format_args!("{len} bytes at {start} lie outside its {}", self.bytes.len()));
        self.bytes.get(start..).and_then(|rest| rest.get(..len)).ok_or_else(outside)
    }

    fn number<T: Number>(&self, position: usize) -> Result<T> {
        Ok(T::read(self.slice(position, size_of::<T>())?).unwrap_or_default())
    }

    /// Where the offset at `position` points.
    fn follow(&self, position: usize) -> Result<usize> {
        Ok(position + self.number::<u32>(position)? as usize)
    }

    /// The bytes of the vector at `position`, whose elements have `size` bytes.
    fn vector(&self, position: usize, size: usize) -> Result<&'a [u8]> {
        let bytes = self.slice(position + 4, self.number::<u32>(position)? as usize * size)?;
        let left = self.allowance.get().checked_sub(bytes.len() + 4);
        self.allowance.set(left.ok_or_else(|| corrupt("its tables share the same data too often"))?);
        Ok(bytes)
    }

    fn string(&self, position: usize) -> Result<String> {
        String::from_utf8(self.vector(position, 1)?.into()).map_err(|_| corrupt("a name is not UTF-8"))
    }
}

impl<'a> Table<'a> {
    pub fn file(self) -> &'a MappedFile {
        self.buffer.file
    }

    /// Where the field in `slot` is, unless it is absent.
    fn field(self, slot: usize) -> Result<Option<usize>> {
        let vtable = self.start.checked_add_signed(-(self.buffer.number::<i32>(self.start)? as isize));
        let (vtable, entry) =
            (vtable.ok_or_else(|| corrupt("a table starts before the file"))?, 4 + 2 * slot);
        if entry >= self.buffer.number::<u16>(vtable)?.into() {
            return Ok(None);
        }
        let offset = self.buffer.number::<u16>(vtable + entry)?;
        Ok((offset != 0).then(|| self.start + usize::from(offset)))
    }

    fn target(self, slot: usize) -> Result<Option<usize>> {
        self.field(slot)?.map(|position| self.buffer.follow(position)).transpose()
    }

    /// What each offset of the vector in `slot` points to.
    fn targets(self, slot: usize) -> Result<Vec<usize>> {
        let Some(vector) = self.target(slot)? else { return Ok(Vec::new()) };
        let count = self.buffer.vector(vector, 4)?.len() / 4;
        self.buffer.records.update(|records| records + count);
        check_record_count(self.buffer.records.get())?;
        (1..=count).map(|index| self.buffer.follow(vector + 4 * index)).collect()
    }

    pub fn has(self, slot: usize) -> Result<bool> {
        Ok(self.field(slot)?.is_some())
    }

    pub fn number<T: Number>(self, slot: usize) -> Result<T> {
        self.field(slot)?.map_or(Ok(T::default()), |position| self.buffer.number(position))
    }

    pub fn bytes(self, slot: usize) -> Result<&'a [u8]> {
        self.target(slot)?.map_or(Ok(&[]), |vector| self.buffer.vector(vector, 1))
    }

    pub fn numbers<T: Number>(self, slot: usize) -> Result<Vec<T>> {
        let bytes =
            self.target(slot)?.map_or(Ok(&[][..]), |vector| self.buffer.vector(vector, size_of::<T>()))?;
        Ok(bytes.chunks_exact(size_of::<T>()).filter_map(T::read).collect())
    }

    pub fn string(self, slot: usize) -> Result<String> {
        self.target(slot)?.map_or(Ok(String::new()), |position| self.buffer.string(position))
    }

    pub fn strings(self, slot: usize) -> Result<Vec<String>> {
        self.targets(slot)?.into_iter().map(|position| self.buffer.string(position)).collect()
    }

    pub fn table(self, slot: usize) -> Result<Option<Self>> {
        Ok(self.target(slot)?.map(|start| Self { start, ..self }))
    }

    pub fn tables(self, slot: usize) -> Result<Vec<Self>> {
        Ok(self.targets(slot)?.into_iter().map(|start| Self { start, ..self }).collect())
    }
}
