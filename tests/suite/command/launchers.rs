//! No launcher lets a rank believe that it is alone.

use super::Folder;

/// The exit code and stderr of `all_reduce` with only the variables in `environment`.
fn all_reduce(environment: &str) -> (Option<i32>, String) {
    let variables = environment.split_whitespace().map(|entry| entry.split_once('=').unwrap());
    let (folder, for_emulator) =
        (Folder::new(), std::env::vars().filter(|entry| entry.0.starts_with("QEMU_")));
    let mut command = folder.command("call all_reduce [1] --device cpu");
    let output = command.env_clear().envs(for_emulator).envs(variables).output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn a_process_that_was_launched_with_others_must_join_them() {
    for environment in [
        "WORLD_SIZE=2",
        "OMPI_COMM_WORLD_SIZE=2",
        "PMI_SIZE=2 PMI_RANK=0",
        "MV2_COMM_WORLD_SIZE=2",
        "SLURM_STEP_NUM_TASKS=2 SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_NTASKS=2 SLURM_PROCID=0",
        "SLURM_NTASKS=2 SLURM_PROCID=0",
        "SLURM_PROCID=1 SLURM_JOB_ID=7",
        "PMIX_RANK=0",
        // torchrun within an mpirun of one process.
        "WORLD_SIZE=2 OMPI_COMM_WORLD_SIZE=1",
    ] {
        let ((code, stderr), sign) = (all_reduce(environment), environment.split(' ').next().unwrap());
        assert!(
            code == Some(1) && stderr.contains("joined no group") && stderr.contains(sign),
            "{sign}: {stderr}"
        );
    }
}

#[test]
fn a_process_that_was_launched_alone_is_the_only_rank() {
    for environment in [
        "",
        "PMI_SIZE=1 PMI_RANK=0",
        "OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0",
        // A batch script, and a step of one task within it.
        "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0",
        "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_PROCID=0 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=1",
    ] {
        assert_eq!(all_reduce(environment), (Some(0), String::new()), "{environment}");
    }
}
