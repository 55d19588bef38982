//! The process's random stream, which gives a fresh seed to each random op that has none.
//!
//! It is a counter whose values are hashed. It takes no lock, so a fork at any moment leaves it usable.

use std::{
    hash::{BuildHasher, RandomState},
    process,
    sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst},
};

/// An odd number with well-spread bits: 2^64 over the golden ratio.
pub const STRIDE: u64 = 0x9E37_79B9_7F4A_7C15;

static SEED: AtomicU64 = AtomicU64::new(0);
static COUNTER: AtomicU64 = AtomicU64::new(0);
static RESTARTS: AtomicU64 = AtomicU64::new(0);
/// The process that started the stream, or 0 before it has started.
static STARTER: AtomicU32 = AtomicU32::new(0);
static RANK: AtomicU64 = AtomicU64::new(0);

/// SplitMix64's finaliser. It maps no two numbers to the same one, and 0 to 0.
pub fn scramble(number: u64) -> u64 {
    let mixed = (number ^ number >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ mixed >> 31
}

/// Restarts the random stream, so that the random ops which follow draw the same numbers each time.
///
/// Compiled graphs restart too. Each rank of a group, and each forked child, still draws numbers of its own.
pub fn set_seed(seed: u64) {
    SEED.store(seed, SeqCst);
    COUNTER.store(scramble(seed), SeqCst);
    STARTER.store(process::id(), SeqCst);
    RESTARTS.fetch_add(1, SeqCst);
}

fn start() {
    if STARTER.load(SeqCst) == 0 {
        // The operating system seeds the hasher's keys, but forked children inherit them.
        set_seed(RandomState::new().hash_one(process::id()) >> 1);
    }
}

/// The seed that the stream last started from.
pub fn seed() -> u64 {
    start();
    SEED.load(SeqCst)
}

/// How many times the stream has started.
pub fn restarts() -> u64 {
    start();
    RESTARTS.load(SeqCst)
}

/// The stream's next number. Ranks and forked children may get the same one until they add their [`salt`].
pub fn next() -> u64 {
    start();
    scramble(COUNTER.fetch_add(STRIDE, SeqCst).wrapping_add(STRIDE))
}

/// Sets this process's rank in its group.
pub fn set_rank(rank: usize) {
    RANK.store(rank as u64, SeqCst);
}

/// What sets this process's draws apart from those of other ranks, and of the process that it was forked from.
pub fn salt() -> u64 {
    start();
    scramble(u64::from(process::id() ^ STARTER.load(SeqCst)) << 32 | RANK.load(SeqCst))
}
