//! The table of ops by name.

use std::{
    ops::DerefMut,
    sync::{Arc, LazyLock, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard},
};

use ndgraph_shape::{Result, bail, did_you_mean, ensure};
use rustc_hash::FxHashMap;

use crate::{
    gradient::{derive_bp, node},
    record::Op,
};

/// Ops that are linked into the program, collected by `inventory`.
pub struct Declaration(pub fn() -> Vec<Op>);

inventory::collect!(Declaration);

/// Adds ops to every [`Registry`], from any crate that is linked into the program.
///
/// It takes a list of expressions that each give an `Op`.
#[macro_export]
macro_rules! declare_ops {
    ($($op:expr),+ $(,)?) => {
        // It runs once, and optimising it for speed would lengthen the build.
        $crate::inventory::submit!($crate::Declaration(#[cold] || vec![$($op),+]));
    };
}

/// Ops by name and alias. Names are case-sensitive. Clones share one table.
#[derive(Clone)]
pub struct Registry(Arc<RwLock<ResolvedNames>>);

type ResolvedNames = FxHashMap<String, Result<Resolved>>;

/// An op as one of its names calls it.
#[derive(Clone, Debug)]
pub struct Resolved {
    pub op: Arc<Op>,
    leading_input: Option<usize>,
    /// Whether it was added while the program ran, and not linked in.
    pub is_added: bool,
}

impl Resolved {
    /// Puts inputs given in this name's order into the record's, with the default for any that are left out.
    pub fn reorder<T: Default>(&self, inputs: &mut (impl DerefMut<Target = [T]> + Extend<T>)) {
        if let Some(leading) = self.leading_input.and_then(|position| inputs.get_mut(..=position)) {
            leading.rotate_left(1);
        }
        let (given, trailing) = (inputs.len(), self.op.trailing_inputs);
        if trailing > 0 && given < self.op.inputs.len() && given >= self.op.required_input_count() {
            inputs.extend((given..self.op.inputs.len()).map(|_| T::default()));
            inputs[given - trailing..].rotate_left(trailing);
        }
    }
}

impl Registry {
    /// A table of its own, holding the built-in ops and those from [`declare_ops!`](crate::declare_ops).
    pub fn new() -> Self {
        let registry = Self(Arc::default());
        for op in inventory::iter::<Declaration>.into_iter().flat_map(|declaration| declaration.0()) {
            // There is no caller to tell, so the error waits for whoever asks for the name.
            let name = op.name.clone();
            if let Err(error) = registry.insert(op, false) {
                registry.write().insert(name, Err(error));
            }
        }
        registry
    }

    /// The table that calls and graphs use unless they are given another.
    pub fn global() -> &'static Self {
        static GLOBAL: LazyLock<Registry> = LazyLock::new(Registry::new);
        &GLOBAL
    }

    /// Adds an op, and its `_bp` forms. If its record is incomplete or one of its names is taken, nothing changes.
    pub fn register(&self, op: Op) -> Result<()> {
        self.insert(op, true)
    }

    /// A table of its own that starts with this one's ops.
    #[doc(hidden)]
    pub fn fork(&self) -> Self {
        Self(Arc::new(RwLock::new(self.read().clone())))
    }

    /// Adds the ops that `add` registers in a fork: all of them, or none if it fails.
    #[doc(hidden)]
    pub fn register_together(&self, add: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let fork = self.fork();
        add(&fork)?;
        let forked = std::mem::take(&mut *fork.write());
        let mut table = self.write();
        for (name, entry) in &forked {
            // Another thread may have taken the name meanwhile.
            if let (Ok(ours), Some(Ok(theirs))) = (entry, table.get(name)) {
                ensure!(Arc::ptr_eq(&ours.op, &theirs.op), Name, "the name `{name}` is taken");
            }
        }
        table.extend(forked);
        Ok(())
    }

    fn read(&self) -> RwLockReadGuard<'_, ResolvedNames> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, ResolvedNames> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn insert(&self, op: Op, is_added: bool) -> Result<()> {
        let op = Arc::new(op.with_seeded_samples());
        let bps = op.bp_forms.iter().map(|form| derive_bp(&op, form).map(Arc::new));
        let bps = op.check_record().and_then(|()| bps.collect::<Result<Vec<_>>>());
        let bps = bps.map_err(|error| error.context(format_args!("cannot register op `{}`", op.name)))?;
        let names = bps.iter().chain([&op]).flat_map(|op| {
            let aliases = op.aliases.iter().map(|alias| (&alias.name, alias.leading_input));
            aliases.chain([(&op.name, None)]).map(move |(name, leading_input)| {
                (name, Resolved { op: Arc::clone(op), leading_input, is_added })
            })
        });
        let mut table = self.write();
        for (name, _) in names.clone() {
            ensure!(
                !table.contains_key(name),
                Name,
                "cannot register op `{}`: the name `{name}` is taken",
                op.name
            );
        }
        table.extend(names.map(|(name, resolved)| (name.clone(), Ok(resolved))));
        Ok(())
    }

    /// The op with this name or alias.
    pub fn get(&self, name: &str) -> Result<Arc<Op>> {
        Ok(self.resolve(name)?.op)
    }

    #[doc(hidden)]
    pub fn resolve(&self, name: &str) -> Result<Resolved> {
        self.find(name).unwrap_or_else(|| {
            let table = self.read();
            bail!(Name, "unknown op `{name}`{}", did_you_mean(name, table.keys().map(String::as_str)))
        })
    }

    /// Like [`resolve`](Self::resolve), but `None` for an unknown name, without the slow search for a similar one.
    #[doc(hidden)]
    pub fn find(&self, name: &str) -> Option<Result<Resolved>> {
        let table = self.read();
        table.get(name).cloned().or_else(|| {
            let forward = name.trim_end_matches(node::SUFFIX);
            let (forward, order) =
                (table.get(forward)?.clone(), (name.len() - forward.len()) / node::SUFFIX.len());
            let derived = forward
                .and_then(|forward| (0..order).try_fold(forward.op, |op, _| node::derive(op).map(Arc::new)));
            Some(derived.map(|op| Resolved { op, leading_input: None, is_added: false }))
        })
    }

    /// Every op, sorted by name. Fails if a declared op could not be registered.
    pub fn ops(&self) -> Result<Vec<Arc<Op>>> {
        let table = self.read();
        let mut ops = table.values().map(|entry| Ok(entry.clone()?.op)).collect::<Result<Vec<_>>>()?;
        ops.sort_by(|a, b| a.name.cmp(&b.name));
        ops.dedup_by(|a, b| Arc::ptr_eq(a, b));
        Ok(ops)
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}
