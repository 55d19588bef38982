//! `--mpi`: running as one of several processes.

use std::time::Duration;

#[cfg(feature = "mpi")]
use ndgraph::distributed::join_mpi;
use ndgraph::{
    Device, Result,
    distributed::{GroupOptions, Membership},
};

#[derive(clap::Args)]
pub struct Group {
    /// Join the processes that mpirun started; for `run`, {rank} in a file's name then stands for this one's
    #[arg(long)]
    mpi: bool,
    /// Move device arrays through NCCL, which needs a GPU for each rank
    #[arg(long, requires = "mpi")]
    nccl: bool,
    /// How many seconds a collective op waits for the other ranks [default: 300]
    #[arg(long, value_name = "S", requires = "mpi")]
    timeout: Option<u32>,
}

impl Group {
    pub fn join(&self, device: Device) -> Result<Option<Membership>> {
        let options = if self.nccl { GroupOptions::new().nccl(device) } else { GroupOptions::new() };
        let options =
            self.timeout.map_or(options, |seconds| options.timeout(Duration::from_secs(seconds.into())));
        self.mpi.then(|| join_mpi(options)).transpose()
    }
}

#[cfg(not(feature = "mpi"))]
fn join_mpi(_: GroupOptions) -> Result<Membership> {
    ndgraph_shape::bail!(Unsupported, "--mpi needs a build with `--features mpi`")
}
