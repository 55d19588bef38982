//! Vectors whose length follows from an op's input, so that a shortage of memory must be an error and not an abort.

use ndgraph_shape::{Result, error};

/// Makes room for `additional` more items.
#[inline]
pub fn try_reserve<T>(items: &mut Vec<T>, additional: usize) -> Result<()> {
    items.try_reserve(additional).map_err(|_| {
        let bytes = items.len().saturating_add(additional).saturating_mul(size_of::<T>());
        error!(Memory, "{bytes} bytes of working memory are too large to allocate on the host")
    })
}

/// Like `Vec::with_capacity`.
pub fn try_with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    try_reserve(&mut items, capacity).map(|()| items)
}

/// Like `vec![item; len]`.
pub fn try_vec<T: Clone>(item: T, len: usize) -> Result<Vec<T>> {
    let mut items = try_with_capacity(len)?;
    items.resize(len, item);
    Ok(items)
}

/// Like `Vec::push`.
#[inline]
pub fn try_push<T>(items: &mut Vec<T>, item: T) -> Result<()> {
    try_reserve(items, 1).map(|()| items.push(item))
}

/// Like `collect`.
pub fn try_collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let mut items = items.into_iter();
    let (fewest, most) = items.size_hint();
    let mut all = try_with_capacity(fewest)?;
    if most == Some(fewest) {
        all.extend(items);
    } else {
        items.try_for_each(|item| try_push(&mut all, item))?;
    }
    Ok(all)
}
