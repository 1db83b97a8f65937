//! The `farside` command.

mod preload;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::{Args, Parser};
use farside_launch::Binding;

/// One-sided communication between processes.
#[derive(Parser)]
#[command(name = "farside", version)]
enum Cli {
    /// Start the ranks of a job on this machine
    ///
    /// Rank 0 gets the standard input. When one rank fails, all are ended, and the exit status is
    /// that of the first to fail.
    Run {
        /// How many ranks to start
        #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
        ranks: u16,
        /// Let every rank use every core, instead of dividing the cores among them
        #[arg(long)]
        no_bind: bool,
        #[command(flatten)]
        program: Program,
    },
    /// Run an unchanged MPI program on farside: mpiexec -n N farside mpi PROGRAM
    ///
    /// This is the same as putting libfarside_mpi.so first in LD_PRELOAD.
    Mpi {
        #[command(flatten)]
        program: Program,
    },
    /// Show the routes and limits found here, and why a route is unavailable
    Info,
}

#[derive(Args)]
struct Program {
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    words: Vec<OsString>,
}

impl Program {
    fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]);
        command
    }
}

fn main() -> ExitCode {
    match Cli::parse() {
        Cli::Run { ranks, no_bind, program } => {
            run(ranks.into(), if no_bind { Binding::None } else { Binding::Cores }, &program)
        }
        Cli::Mpi { program } => mpi(&program),
        Cli::Info => info(),
    }
}

fn run(ranks: usize, binding: Binding, program: &Program) -> ExitCode {
    match farside_launch::run_with(ranks, binding, |_| program.command()) {
        Ok(outcome) if outcome.success() => ExitCode::SUCCESS,
        Ok(outcome) => fail(&outcome, outcome.code()),
        Err(ref error @ farside_launch::Error::Start { ref cause, .. }) => {
            fail(error, exec_status(cause))
        }
        Err(error) => fail(error, 1),
    }
}

fn mpi(program: &Program) -> ExitCode {
    let mut command = program.command();
    if let Err(error) = preload::add_to(&mut command) {
        return fail(error, 1);
    }
    let cause = command.exec();
    let name = command.get_program().display();
    fail(format_args!("cannot start `{name}`: {cause}"), exec_status(&cause))
}

fn info() -> ExitCode {
    match write!(io::stdout(), "{}", farside::Report::gather()) {
        // A reader such as `head` may stop early.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            fail(format_args!("cannot write the report: {error}"), 1)
        }
        _ => ExitCode::SUCCESS,
    }
}

/// The status that a shell gives when it cannot execute a program.
fn exec_status(cause: &io::Error) -> u8 {
    if cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
}

fn fail(message: impl Display, status: u8) -> ExitCode {
    // One write, because ranks share the stream; and no panic, because the terminal may be gone.
    let _ = io::stderr().write_all(format!("farside: {message}\n").as_bytes());
    ExitCode::from(status)
}
