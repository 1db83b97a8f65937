//! The examples, each of which checks its own result.

#[allow(dead_code, reason = "its `main` starts a job")]
#[path = "../../../../../adapters/host/examples/hash_table.rs"]
mod hash_table;
#[allow(dead_code, reason = "as above")]
#[path = "../../../../../adapters/host/examples/matmul.rs"]
mod matmul;
#[allow(dead_code, reason = "as above")]
#[path = "../../../../../adapters/host/examples/pipeline.rs"]
mod pipeline;

use crate::harness::{Case, Result, World};

pub fn cases() -> Vec<Case> {
    [Case::once(hash_table).on_hosts(), Case::once(matmul), Case::once(pipeline)]
        .map(|case| case.at(&[1, 2, 5]))
        .into()
}

fn hash_table(world: &World) -> Result {
    [1, 500].into_iter().for_each(|keys| hash_table::run(world, keys).expect("it succeeds"));
    Ok(())
}

fn matmul(world: &World) -> Result {
    [1, 130].into_iter().for_each(|rows| matmul::run(world, rows).expect("it succeeds"));
    Ok(())
}

fn pipeline(world: &World) -> Result {
    [1, 999].into_iter().for_each(|letters| pipeline::run(world, letters).expect("it succeeds"));
    Ok(())
}
