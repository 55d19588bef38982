//! A list of arrays, in which a write makes a new list and leaves the old one as it was.

use std::sync::Arc;

use ndgraph_shape::{DType, Result, ensure, error};

use super::Object;

const FAN_OUT: usize = 8;
/// An item takes hundreds of bytes, so a loop that collects without end would exhaust memory before it was stopped.
const MOST_ITEMS: usize = 1 << 20;

/// Versions of a list share all but the path to the item in which they differ, so a write takes logarithmic time
/// whoever else still reads the list, and unwritten items take no memory.
///
/// An item may be a list, which is how a loop's gradient remembers each version of a variable that is one.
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
    item: Option<Arc<Object>>,
    children: [Option<Arc<Branch>>; FAN_OUT],
    /// How many items it and its descendants hold.
    count: usize,
}

fn digits(index: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(index), |rest| Some(rest / FAN_OUT))
        .take_while(|&rest| rest > 0)
        .map(|rest| rest % FAN_OUT)
}

pub(crate) fn check_len(len: usize) -> Result<()> {
    ensure!(len <= MOST_ITEMS, Value, "a list of {len} items is above the limit of {MOST_ITEMS}");
    Ok(())
}

impl List {
    /// A list of `len` items that are yet to be written.
    pub(super) fn new(len: usize, dtype: Option<DType>, element_shape: Vec<usize>) -> Result<Self> {
        check_len(len).map(|()| Self { root: Arc::default(), len, dtype, element_shape })
    }

    /// The same list with nothing written.
    pub(super) fn blank(&self) -> Self {
        Self { root: Arc::default(), ..self.clone() }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn written_count(&self) -> usize {
        self.root.count
    }

    pub(super) fn find(&self, position: usize) -> Option<&Object> {
        digits(position)
            .try_fold(&self.root, |branch, digit| branch.children[digit].as_ref())?
            .item
            .as_deref()
    }

    /// A negative index counts from the end.
    pub(super) fn get(&self, index: i64) -> Result<&Object> {
        let from_start = if index < 0 { index + self.len as i64 } else { index };
        let position = usize::try_from(from_start).ok().filter(|&position| position < self.len);
        let position =
            position.ok_or_else(|| error!(Value, "index {index} is outside a list of {} items", self.len))?;
        self.find(position).ok_or_else(|| error!(Value, "item {index} of the list was never written"))
    }

    /// The written items with their positions, in no set order.
    pub(super) fn written(&self) -> impl Iterator<Item = (usize, &Object)> {
        let mut pending = vec![(&*self.root, 0, 1)];
        let branches = std::iter::from_fn(move || {
            let (branch, position, weight) = pending.pop()?;
            for (digit, child) in branch.children.iter().enumerate() {
                let child = child.as_deref().filter(|child| child.count > 0);
                pending.extend(child.map(|child| (child, position + digit * weight, weight * FAN_OUT)));
            }
            Some((branch, position))
        });
        branches.filter_map(|(branch, position)| Some((position, branch.item.as_deref()?)))
    }

    /// The list grows to hold `index`.
    pub(super) fn set(&mut self, index: i64, item: Object) -> Result<()> {
        ensure!(index >= 0, Value, "cannot write a list at index {index}");
        check_len(index as usize + 1)?;
        if let Object::Array(array) = &item {
            let dtype = *self.dtype.get_or_insert(array.dtype());
            ensure!(dtype == array.dtype(), DType, "the list holds {dtype}, not {}", array.dtype());
        }
        self.replace(index as usize, Some(item));
        self.len = self.len.max(index as usize + 1);
        Ok(())
    }

    /// Leaves the item at `position` unwritten.
    pub(super) fn erase(&mut self, position: usize) {
        self.replace(position, None);
    }

    fn replace(&mut self, position: usize, item: Option<Object>) {
        let (gained, lost) = (usize::from(item.is_some()), usize::from(self.find(position).is_some()));
        let mut branch = Arc::make_mut(&mut self.root);
        for digit in digits(position) {
            branch.count = branch.count + gained - lost;
            branch = Arc::make_mut(branch.children[digit].get_or_insert_default());
        }
        (branch.item, branch.count) = (item.map(Arc::new), branch.count + gained - lost);
    }
}
