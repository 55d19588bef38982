//! The prefixes that a beam search has kept, as a tree, so that extending or identifying one copies nothing.

use std::{cmp::Ordering, collections::HashMap};

use ndgraph_runtime::fallible::{try_collect, try_reserve};
use ndgraph_shape::{Result, error};

/// A prefix's place in the tree. Equal prefixes have equal ids.
pub(super) type PrefixId = usize;

/// A prefix of the tree, perhaps followed by one more token.
pub(super) type Extended = (PrefixId, Option<usize>);

pub(super) const EMPTY: PrefixId = 0;

struct PrefixNode {
    /// The prefix without its last token, and that token.
    origin: Option<(PrefixId, usize)>,
    len: usize,
}

pub(super) struct Prefixes {
    nodes: Vec<PrefixNode>,
    by_origin: HashMap<(PrefixId, usize), PrefixId>,
}

impl Prefixes {
    pub fn new() -> Self {
        Self { nodes: vec![PrefixNode { origin: None, len: 0 }], by_origin: HashMap::new() }
    }

    /// Makes room to insert `count` more.
    pub fn reserve(&mut self, count: usize) -> Result<()> {
        try_reserve(&mut self.nodes, count)?;
        let total = self.nodes.len() + count;
        self.by_origin
            .try_reserve(count)
            .map_err(|_| error!(Memory, "{total} prefixes are too many to allocate"))
    }

    pub fn insert(&mut self, (prefix, token): Extended) -> PrefixId {
        let Some(token) = token else { return prefix };
        *self.by_origin.entry((prefix, token)).or_insert_with(|| {
            self.nodes.push(PrefixNode { origin: Some((prefix, token)), len: self.nodes[prefix].len + 1 });
            self.nodes.len() - 1
        })
    }

    /// All but the last token, and that token.
    pub fn split_last(&self, prefix: PrefixId) -> Option<(PrefixId, usize)> {
        self.nodes[prefix].origin
    }

    pub fn tokens(&self, prefix: PrefixId) -> Result<Vec<usize>> {
        let origins = std::iter::successors(self.split_last(prefix), |&(parent, _)| self.split_last(parent));
        let mut tokens = try_collect(origins.map(|(_, token)| token))?;
        tokens.reverse();
        Ok(tokens)
    }

    /// Lexicographic order: that of the tokens after the common ancestor, and then that of the lengths.
    pub fn compare(&self, mut a: Extended, mut b: Extended) -> Ordering {
        let len = |(prefix, token): Extended| self.nodes[prefix].len + usize::from(token.is_some());
        let by_length = len(a).cmp(&len(b));
        while a.0 != b.0 {
            let deeper = if self.nodes[a.0].len >= self.nodes[b.0].len { &mut a } else { &mut b };
            *deeper =
                self.split_last(deeper.0).map_or((EMPTY, None), |(parent, token)| (parent, Some(token)));
        }
        a.1.cmp(&b.1).then(by_length)
    }
}
