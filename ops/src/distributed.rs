//! The group of processes that collective ops work over.
//!
//! A transport moves host memory. Before each collective the ranks exchange a description of it, so that ranks
//! which disagree get an error, where the engine would hang or mix up their bytes.

use std::{
    cell::Cell,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use ndgraph_kernels::vendor::nccl::{self, Nccl};
use ndgraph_runtime::{Device, cuda::Stream, fork};
use ndgraph_shape::{DType, Error, Result, ensure, error};

use crate::launcher::check_is_alone;

/// The name of the kernel that every collective op runs.
pub(crate) const EXCHANGE: &str = "exchange between ranks";
/// Enough for an op's name and a shape of the highest rank.
const DESCRIPTION_BYTES: usize = 512;

static GROUP: Mutex<Option<Group>> = Mutex::new(None);

thread_local! {
    /// Within [`queuing`], whether a collective has been queued.
    static HAS_QUEUED: Cell<Option<bool>> = const { Cell::new(None) };
}

/// An engine's collectives on host memory. Each fails, and does not wait for ever, if a rank does not take part.
pub trait Transport: Send {
    /// Fills `all` with every rank's `own`, in the order of the ranks.
    fn gather(&mut self, own: &[u8], all: &mut [u8]) -> Result<()>;
    /// Replaces `values`, which are float32, float64 or int64, with their sums over the ranks.
    fn sum(&mut self, dtype: DType, values: &mut [u8]) -> Result<()>;
    fn broadcast(&mut self, root: usize, bytes: &mut [u8]) -> Result<()>;
}

/// How a process joins a group.
#[derive(Clone, Copy, Debug)]
pub struct GroupOptions {
    timeout: Duration,
    nccl: Option<Device>,
}

impl Default for GroupOptions {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(300), nccl: None }
    }
}

impl GroupOptions {
    /// A time limit of five minutes, with device arrays going through the host.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long a collective waits for the other ranks.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    #[doc(hidden)]
    pub fn time_limit(&self) -> Duration {
        self.timeout
    }

    /// Moves arrays that are on `device` through NCCL. Each rank needs a GPU of its own.
    pub fn nccl(self, device: Device) -> Self {
        Self { nccl: Some(device), ..self }
    }
}

/// This process's place in a group, which it leaves when this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Membership {
    rank: usize,
    size: usize,
}

impl Membership {
    /// Makes `transport` the one that collective ops use. Every rank must call it.
    #[doc(hidden)]
    pub fn join(
        rank: usize,
        size: usize,
        mut transport: Box<dyn Transport>,
        options: GroupOptions,
    ) -> Result<Self> {
        let mut group = lock();
        ensure!(group.is_none(), Value, "this process is in a group already");
        let mut connect = |device| {
            // Every rank makes an id, so that one which lacks NCCL fails before the others wait for it there.
            let (id, mut are_ready) = (nccl::unique_id(), vec![0; size]);
            transport.gather(&[id.is_ok().into()], &mut are_ready)?;
            let mut id = id?;
            ensure!(!are_ready.contains(&0), Device, "another rank cannot use NCCL");
            transport.broadcast(0, &mut id)?;
            Nccl::new(&Stream::new(device)?, id, rank, size, options.timeout)
        };
        let nccl = options.nccl.map(&mut connect).transpose()?;
        *group = Some(Group { rank, size, nccl, transport, failure: None, generation: fork::generation() });
        ndgraph_runtime::random::set_rank(rank);
        Ok(Self { rank, size })
    }

    /// From 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        ndgraph_runtime::random::set_rank(0);
        let group = lock().take();
        if group.as_ref().is_some_and(|group| group.generation != fork::generation()) {
            std::mem::forget(group);
        }
    }
}

pub(crate) struct Group {
    rank: usize,
    size: usize,
    nccl: Option<Nccl>,
    pub(crate) transport: Box<dyn Transport>,
    /// After one, the ranks may be at different collectives.
    failure: Option<Error>,
    /// The fork generation of the process that joined. A child must not speak on its connections.
    generation: usize,
}

fn lock() -> MutexGuard<'static, Option<Group>> {
    GROUP.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where this process stands.
pub(crate) struct ProcessState {
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) is_joined: bool,
    pub(crate) nccl_device: Option<Device>,
}

/// A process that has joined no group is the only rank, unless a launcher has started others.
pub(crate) fn place() -> Result<ProcessState> {
    if let Some(Group { rank, size, nccl, .. }) = &*lock() {
        return Ok(ProcessState {
            rank: *rank,
            size: *size,
            is_joined: true,
            nccl_device: nccl.as_ref().map(Nccl::device),
        });
    }
    check_is_alone("has joined no group: use --mpi, or ndgraph.torch.join")?;
    Ok(ProcessState { rank: 0, size: 1, is_joined: false, nccl_device: None })
}

/// This process's rank, and the number of ranks.
pub fn rank_and_size() -> Result<(usize, usize)> {
    place().map(|place| (place.rank, place.size))
}

/// Whether a plan on `device` can hold collectives: they then need no trip through the host.
pub fn can_queue(device: Device) -> Result<bool> {
    place().map(|place| place.is_joined && (device == Device::Cpu || place.nccl_device == Some(device)))
}

/// Does `work`, during which NCCL's collectives are only queued, and then waits for `stream`, which must follow them all.
/// The ranks compare only the first, so they must all be running the same graph.
pub fn queuing<T>(stream: Option<&Stream>, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let earlier = HAS_QUEUED.replace(Some(false));
    let outcome = work();
    let Some(stream) = Some(HAS_QUEUED.replace(earlier)).filter(|&state| state == Some(true)).and(stream)
    else {
        return outcome;
    };
    with_group(|group| group.nccl()?.wait(stream).and(outcome))
}

/// Has `queue` put a collective on `stream`, and waits for it unless the caller is [`queuing`].
pub(crate) fn over_nccl(
    description: &str,
    stream: Option<&Stream>,
    queue: impl FnOnce(&mut Nccl, &Stream) -> Result<()>,
) -> Result<()> {
    let (stream, state) = (stream.ok_or_else(|| error!(Device, "NCCL needs a stream"))?, HAS_QUEUED.get());
    let exchange = |group: &mut Group| {
        queue(group.nccl()?, stream)?;
        HAS_QUEUED.set(state.map(|_| true));
        if state.is_some() { Ok(()) } else { group.nccl()?.wait(stream) }
    };
    if state == Some(true) { with_group(exchange) } else { together(description, exchange) }
}

impl Group {
    fn nccl(&mut self) -> Result<&mut Nccl> {
        self.nccl.as_mut().ok_or_else(|| error!(Device, "the group has no NCCL"))
    }
}

/// If `action` fails, so does all later use of the group.
fn with_group<T>(action: impl FnOnce(&mut Group) -> Result<T>) -> Result<T> {
    let mut group = lock();
    let group = group.as_mut().ok_or_else(|| error!(Value, "the process has left its group"))?;
    ensure!(
        group.generation == fork::generation(),
        Value,
        "a forked child is not a member of its parent's group"
    );
    group.failure.clone().map_or(Ok(()), |failure| Err(failure.context("the group failed earlier")))?;
    action(group).inspect_err(|failure| group.failure = Some(failure.clone()))
}

/// Does `exchange`, if every rank is about to do what `description` says. The group outlives a disagreement.
pub(crate) fn together(description: &str, exchange: impl FnOnce(&mut Group) -> Result<()>) -> Result<()> {
    with_group(|group| {
        let own = format!("{description:DESCRIPTION_BYTES$.DESCRIPTION_BYTES$}");
        let mut all = vec![0; group.size * DESCRIPTION_BYTES];
        group.transport.gather(own.as_bytes(), &mut all)?;
        let Some((rank, other)) =
            all.chunks(DESCRIPTION_BYTES).enumerate().find(|(_, other)| *other != own.as_bytes())
        else {
            return exchange(group).map(Ok);
        };
        let other = String::from_utf8_lossy(other);
        Ok(Err(error!(
            Shape,
            "rank {} is at {description}, but rank {rank} is at {}",
            group.rank,
            other.trim_end()
        )))
    })?
}
