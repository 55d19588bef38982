//! Whether a launcher started this process beside others, as its environment tells.

use ndgraph_shape::{Result, bail};

/// How many processes were started: by Open MPI, torchrun, MPICH and Intel MPI, MVAPICH, Slurm's srun, Horovod, Flux
/// and jsrun.
const SIZES: [&str; 8] = [
    "OMPI_COMM_WORLD_SIZE",
    "WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "HOROVOD_SIZE",
    "FLUX_JOB_SIZE",
    "JSM_NAMESPACE_SIZE",
];
/// Some launchers give only a rank, and keep the size for their own protocol.
const RANKS: [&str; 5] = ["PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE"];

/// Fails, with `advice`, unless this process can be taken to be the only one.
pub fn check_is_alone(advice: &str) -> Result<()> {
    match sign_of_others(|name| std::env::var(name).ok()?.trim().parse().ok()) {
        Some((name, value)) => {
            bail!(Value, "this process was launched with others ({name}={value}), but {advice}")
        }
        None => Ok(()),
    }
}

fn sign_of_others(variable: impl Fn(&str) -> Option<u64>) -> Option<(&'static str, u64)> {
    let read = |name| Some((name, variable(name)?));
    // A batch script is one process, but sees how many tasks its job may have.
    let is_batch_script = variable("SLURM_JOB_ID").is_some() && variable("SLURM_STEP_ID").is_none();
    let tasks =
        read("SLURM_NTASKS").filter(|_| !is_batch_script && variable("SLURM_STEP_NUM_TASKS").is_none());
    let size = SIZES.into_iter().filter_map(read).chain(tasks).max_by_key(|size| size.1);
    let rank = RANKS.into_iter().filter_map(read).find(|rank| rank.1 > 0 || size.is_none());
    size.filter(|size| size.1 > 1).or(rank).or(read("SLURM_PROCID").filter(|rank| rank.1 > 0))
}
