//! farside inside a Rust program that uses MPI: a job takes its ranks from a communicator.
//!
//! The even and the odd ranks each form a job of their own, and add up their numbers in a window.
//! Building needs an MPI and libclang, for the `mpi` crate.
//!
//!     cargo build --release
//!     mpiexec -n 8 target/release/mpi-communicator

use farside::{Job, Op};
use mpi::topology::{Color, SimpleCommunicator};
use mpi::traits::{Communicator, CommunicatorCollectives};

/// All that farside asks of a set of ranks.
struct Ranks<'a>(&'a SimpleCommunicator);

impl farside::raw::Communicator for Ranks<'_> {
    fn rank(&self) -> usize {
        self.0.rank() as usize
    }

    fn size(&self) -> usize {
        self.0.size() as usize
    }

    fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> farside::Result<()> {
        self.0.all_gather_into(mine, all);
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let universe = mpi::initialize().ok_or("MPI is initialized already")?;
    let world = universe.world();
    let parity = world.rank() % 2;
    let half = world.split_by_color(Color::with_value(parity)).ok_or("the split failed")?;

    // SAFETY: every rank of `half` makes this call, and the all-gather is MPI's.
    let job = unsafe { Job::over(&Ranks(&half))? };
    let mut window = job.allocate::<i32>(1)?;
    window.fence(|epoch| epoch.accumulate(&[world.rank()], Op::Sum, 0, 0))?;

    if job.rank() == 0 {
        let sum = window.local()?[0];
        assert_eq!(sum, (parity..world.size()).step_by(2).sum());
        println!("the {} ranks add up to {sum}", if parity == 0 { "even" } else { "odd" });
    }
    Ok(())
}
