//! A list of arrays, in which a write makes a new list and leaves the old one as it was.

use std::sync::Arc;

use ndgraph_runtime::NDArray;
use ndgraph_shape::{DType, Result, ensure, error};

const FAN_OUT: usize = 8;
/// An item takes hundreds of bytes, so a loop that collects without end would exhaust memory before it was stopped.
const MOST_ITEMS: usize = 1 << 20;

/// Versions of a list share all but the path to the item in which they differ, so a write takes logarithmic time
/// whoever else still reads the list, and unwritten items take no memory.
#[derive(Clone, Default)]
pub(crate) struct List {
    root: Arc<Branch>,
    len: usize,
    /// That of every item: as declared, or else as first written.
    pub(super) dtype: Option<DType>,
    /// The items' shape, for when there are none to tell it.
    pub(super) element_shape: Vec<usize>,
}

/// A node of a tree in which the digits of an index lead to its item.
#[derive(Clone, Default)]
struct Branch {
    item: Option<Arc<NDArray>>,
    children: [Option<Arc<Branch>>; FAN_OUT],
}

fn digits(index: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(index), |rest| Some(rest / FAN_OUT))
        .take_while(|&rest| rest > 0)
        .map(|rest| rest % FAN_OUT)
}

pub(super) fn check_len(len: usize) -> Result<()> {
    ensure!(len <= MOST_ITEMS, Value, "a list of {len} items is above the limit of {MOST_ITEMS}");
    Ok(())
}

impl List {
    /// A list of `len` items that are yet to be written.
    pub(super) fn new(len: usize, dtype: Option<DType>, element_shape: Vec<usize>) -> Result<Self> {
        check_len(len).map(|()| Self { root: Arc::default(), len, dtype, element_shape })
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// A negative index counts from the end.
    pub(super) fn get(&self, index: i64) -> Result<&NDArray> {
        let from_start = if index < 0 { index + self.len as i64 } else { index };
        let position = usize::try_from(from_start).ok().filter(|&position| position < self.len);
        let position =
            position.ok_or_else(|| error!(Value, "index {index} is outside a list of {} items", self.len))?;
        let branch = digits(position).try_fold(&self.root, |branch, digit| branch.children[digit].as_ref());
        branch
            .and_then(|branch| branch.item.as_deref())
            .ok_or_else(|| error!(Value, "item {index} of the list was never written"))
    }

    /// The list grows to hold `index`.
    pub(super) fn set(&mut self, index: i64, item: NDArray) -> Result<()> {
        ensure!(index >= 0, Value, "cannot write a list at index {index}");
        check_len(index as usize + 1)?;
        let dtype = *self.dtype.get_or_insert(item.dtype());
        ensure!(dtype == item.dtype(), DType, "the list holds {dtype}, not {}", item.dtype());
        let branch = digits(index as usize).fold(Arc::make_mut(&mut self.root), |branch, digit| {
            Arc::make_mut(branch.children[digit].get_or_insert_default())
        });
        branch.item = Some(Arc::new(item));
        self.len = self.len.max(index as usize + 1);
        Ok(())
    }
}
