//! The bounded cache behind compiled kernels, library plans and graph plans.

use std::{
    hash::Hash,
    sync::{Mutex, MutexGuard, PoisonError},
};

use ndgraph_shape::Result;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// Locks a mutex whose contents stay valid if a holder panics.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A thread-safe map that forgets its least recently used entry when it is full.
pub struct Cache<K, V> {
    capacity: usize,
    entries: Mutex<CacheEntries<K, V>>,
}

struct CacheEntries<K, V> {
    clock: u64,
    last_used: FxHashMap<K, (V, u64)>,
}

impl<K: Hash + Eq, V: Clone> Cache<K, V> {
    pub const fn new(capacity: usize) -> Self {
        let entries = CacheEntries { clock: 0, last_used: FxHashMap::with_hasher(FxBuildHasher) };
        Self { capacity, entries: Mutex::new(entries) }
    }

    /// The value under `key`, which counts as a use of it.
    pub fn get(&self, key: &K) -> Option<V> {
        let entries = &mut *lock(&self.entries);
        entries.clock += 1;
        let (value, used) = entries.last_used.get_mut(key)?;
        *used = entries.clock;
        Some(value.clone())
    }

    /// The value under `key`, made by `create` if it is absent.
    ///
    /// `create` runs unlocked, so a slow compilation holds up no other thread. If two threads race,
    /// both get the first value stored.
    pub fn get_or_create(&self, key: K, create: impl FnOnce(&K) -> Result<V>) -> Result<V> {
        if let Some(value) = self.get(&key) {
            return Ok(value);
        }
        let created = create(&key)?;
        let mut entries = lock(&self.entries);
        let mut evicted = Vec::new();
        if entries.last_used.len() >= self.capacity && !entries.last_used.contains_key(&key) {
            let oldest = entries.last_used.values().map(|entry| entry.1).min();
            evicted.extend(entries.last_used.extract_if(|_, entry| Some(entry.1) == oldest));
        }
        entries.clock += 1;
        let now = entries.clock;
        let value = entries.last_used.entry(key).or_insert((created, now)).0.clone();
        // Dropping a value may wait for the device, which must not happen under the lock.
        drop(entries);
        Ok(value)
    }

    /// The values that are cached now.
    pub fn values(&self) -> Vec<V> {
        lock(&self.entries).last_used.values().map(|entry| entry.0.clone()).collect()
    }

    /// Forgets every entry.
    pub fn clear(&self) {
        let _dropped_unlocked = std::mem::take(&mut lock(&self.entries).last_used);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgets_the_least_recently_used_entry() {
        let cache = Cache::new(2);
        let get = |key, fresh| cache.get_or_create(key, |_| Ok(fresh)).unwrap();
        assert_eq!([get('a', 1), get('b', 2), get('a', 0), get('c', 3)], [1, 2, 1, 3]);
        assert_eq!(cache.values().len(), 2);
        assert_eq!([get('a', 0), get('b', 4)], [1, 4]);
    }

    #[test]
    fn losing_a_race_to_create_an_entry_evicts_nothing() {
        let cache = Cache::new(2);
        cache.get_or_create('a', |_| Ok(1)).unwrap();
        let overtaken = |&key: &char| cache.get_or_create(key, |_| Ok(2)).and(Ok(3));
        assert_eq!(cache.get_or_create('b', overtaken).unwrap(), 2);
        assert_eq!(cache.values().len(), 2);
    }
}
