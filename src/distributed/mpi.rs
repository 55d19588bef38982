//! Open MPI as a transport. It is loaded at run time, so building needs no headers.

use std::{
    ffi::{c_int, c_void},
    ptr::null_mut,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use libloading::Library;
use ndgraph_shape::{DType, Result, ensure, error};

use ndgraph_ops::distributed::{GroupOptions, Membership, Transport};

/// In Open MPI a handle is the address of a symbol.
type Handle = *mut c_void;

const LIBRARY: &str = if cfg!(target_os = "macos") { "libmpi.40.dylib" } else { "libmpi.so.40" };
const THREAD_SERIALIZED: c_int = 2;
/// A wait yields for this long, and then sleeps between its looks.
const BUSY_WAIT: Duration = Duration::from_millis(20);

/// Calls the function of this name and these parameter types, and checks its status.
macro_rules! call {
    ($mpi:expr, $function:ident($($argument:expr => $type:ty),*)) => {{
        let function: unsafe extern "C" fn($($type),*) -> c_int = std::mem::transmute($mpi.symbol(stringify!($function))?);
        let status = function($($argument),*);
        if status == 0 { Ok(()) } else { Err(error!(Device, "{} failed with status {status}", stringify!($function))) }
    }};
}

struct Mpi {
    library: &'static Library,
    timeout: Duration,
    is_in_step: bool,
}

/// Joins all the processes that `mpirun` started. Each must call it, once.
pub fn join_mpi(options: GroupOptions) -> Result<Membership> {
    static HAS_JOINED: AtomicBool = AtomicBool::new(false);
    ensure!(!HAS_JOINED.swap(true, Ordering::Relaxed), Value, "a process can join MPI only once");
    let (mut provided, mut rank, mut size) = (0, 0, 0);
    // SAFETY: the signatures are those of mpi.h, and the pointers are to live locals.
    let mpi = unsafe {
        let mut mpi = Mpi { library: open_library()?, timeout: options.time_limit(), is_in_step: false };
        call!(mpi, MPI_Init_thread(null_mut() => Handle, null_mut() => Handle, THREAD_SERIALIZED => c_int, &mut provided => *mut c_int))?;
        ensure!(provided >= THREAD_SERIALIZED, Device, "this MPI cannot be called from several threads");
        call!(mpi, MPI_Comm_set_errhandler(mpi.world()? => Handle, mpi.symbol("ompi_mpi_errors_return")? => Handle))?;
        call!(mpi, MPI_Comm_rank(mpi.world()? => Handle, &mut rank => *mut c_int))?;
        call!(mpi, MPI_Comm_size(mpi.world()? => Handle, &mut size => *mut c_int))?;
        mpi.is_in_step = true;
        mpi
    };
    // Under a launcher that it cannot talk to, Open MPI makes each process a world of its own.
    if size == 1 && std::env::var_os("OMPI_COMM_WORLD_SIZE").is_none() {
        ndgraph_ops::launcher::check_is_alone("Open MPI finds it alone: launch with Open MPI's own mpirun")?;
    }
    Membership::join(rank as usize, size as usize, Box::new(mpi), options)
}

/// It is never closed.
#[cfg(unix)]
fn open_library() -> Result<&'static Library> {
    use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_NOW};

    // SAFETY: its initialisers have no preconditions. Its plugins need its symbols to be global.
    let library = unsafe { unix::Library::open(Some(LIBRARY), RTLD_NOW | RTLD_GLOBAL) };
    let library = library.map_err(|_| error!(Device, "{LIBRARY} could not be loaded: install Open MPI"))?;
    Ok(Box::leak(Box::new(library.into())))
}

#[cfg(not(unix))]
fn open_library() -> Result<&'static Library> {
    Err(error!(Unsupported, "collective ops need Open MPI, which runs only on Unix"))
}

impl Mpi {
    fn symbol(&self, name: &str) -> Result<Handle> {
        // SAFETY: only its address is taken.
        let symbol = unsafe { self.library.get::<Handle>(name.as_bytes()) };
        Ok(*symbol.map_err(|_| error!(Device, "{LIBRARY} has no {name}"))?)
    }

    fn world(&self) -> Result<Handle> {
        self.symbol("ompi_mpi_comm_world")
    }

    /// Has `start` begin an operation on a copy of `own` followed by room for `result`, and waits for it.
    ///
    /// The copy is leaked if the time runs out, since MPI may yet use it.
    fn exchange(
        &mut self,
        own: &[u8],
        result: &mut [u8],
        start: impl FnOnce(&Self, [*mut u8; 2], *mut Handle) -> Result<()>,
    ) -> Result<()> {
        let (mut request, mut is_done, began) = (null_mut(), 0, Instant::now());
        let offset = own.len().next_multiple_of(size_of::<u64>());
        let mut words =
            std::mem::ManuallyDrop::new(vec![0u64; (offset + result.len()).div_ceil(size_of::<u64>())]);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        bytes[..own.len()].copy_from_slice(own);
        bytes[offset..][..result.len()].copy_from_slice(result);
        self.is_in_step = false;
        start(self, [0, offset].map(|at| bytes.as_mut_ptr().wrapping_add(at)), &mut request)?;
        loop {
            // SAFETY: the signature is that of mpi.h, in which a null status is ignored.
            unsafe {
                call!(self, MPI_Test(&mut request => *mut Handle, &mut is_done => *mut c_int, null_mut() => Handle))?
            };
            match began.elapsed() {
                _ if is_done != 0 => break,
                waited if waited > self.timeout => {
                    return Err(error!(Device, "a rank did not take part within {:?}", self.timeout));
                }
                waited if waited > BUSY_WAIT => std::thread::sleep(Duration::from_micros(100)),
                _ => std::thread::yield_now(),
            }
        }
        self.is_in_step = true;
        result.copy_from_slice(&bytes[offset..][..result.len()]);
        drop(std::mem::ManuallyDrop::into_inner(words));
        Ok(())
    }
}

fn count(items: usize) -> Result<c_int> {
    items
        .try_into()
        .map_err(|_| error!(Unsupported, "MPI moves at most {} items at once, not {items}", c_int::MAX))
}

impl Transport for Mpi {
    fn gather(&mut self, own: &[u8], all: &mut [u8]) -> Result<()> {
        let (len, byte) = (count(own.len())?, self.symbol("ompi_mpi_byte")?);
        // SAFETY: the signature is that of mpi.h, and the buffers outlive the operation.
        self.exchange(own, all, |mpi, [from, to], request| unsafe {
            call!(mpi, MPI_Iallgather(from => *mut u8, len => c_int, byte => Handle, to => *mut u8, len => c_int, byte => Handle, mpi.world()? => Handle, request => *mut Handle))
        })
    }

    fn sum(&mut self, dtype: DType, values: &mut [u8]) -> Result<()> {
        const IN_PLACE: usize = 1;
        let (len, sum) = (count(values.len() / dtype.size())?, self.symbol("ompi_mpi_op_sum")?);
        let kind = self.symbol(match dtype {
            DType::Float32 => "ompi_mpi_float",
            DType::Float64 => "ompi_mpi_double",
            _ => "ompi_mpi_uint64_t",
        })?;
        // SAFETY: as in `gather`.
        self.exchange(&[], values, |mpi, [_, to], request| unsafe {
            call!(mpi, MPI_Iallreduce(IN_PLACE => usize, to => *mut u8, len => c_int, kind => Handle, sum => Handle, mpi.world()? => Handle, request => *mut Handle))
        })
    }

    fn broadcast(&mut self, root: usize, bytes: &mut [u8]) -> Result<()> {
        let (len, byte) = (count(bytes.len())?, self.symbol("ompi_mpi_byte")?);
        // SAFETY: as in `gather`.
        self.exchange(&[], bytes, |mpi, [_, to], request| unsafe {
            call!(mpi, MPI_Ibcast(to => *mut u8, len => c_int, byte => Handle, count(root)? => c_int, mpi.world()? => Handle, request => *mut Handle))
        })
    }
}

impl Drop for Mpi {
    fn drop(&mut self) {
        // SAFETY: the signature is that of mpi.h.
        let finalize = || -> Result<()> { unsafe { call!(self, MPI_Finalize()) } };
        // Finalising waits for every rank, so after a failure the launcher is left to end the job.
        if self.is_in_step {
            let _too_late_to_report = finalize();
        }
    }
}
