//! The `farside` command.

mod preload;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::num::NonZeroU16;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use clap::error::ErrorKind;
use clap::{Args, CommandFactory, Parser};
use farside::raw::Settings;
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
        #[arg(short = 'n', long, value_name = "N", value_parser = rank_count)]
        ranks: NonZeroU16,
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

/// The status for a wrong option or setting, as clap has it.
const USAGE: u8 = 2;

fn rank_count(typed: &str) -> Result<NonZeroU16, String> {
    typed.trim().parse().map_err(|_| format!("must be a number from 1 to {}", u16::MAX))
}

/// Ends the process with `error`, and after a word that is not known, with those that are.
fn refuse(error: &clap::Error) -> ExitCode {
    if !matches!(error.kind(), ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand) {
        error.exit();
    }
    let mut cli = Cli::command();
    cli.build();
    let chosen = std::env::args_os().nth(1).and_then(|word| cli.find_subcommand(word));
    let choices = chosen.unwrap_or(&cli).clone().help_template("{all-args}").render_help();
    let _ = error.print().and_then(|()| write!(io::stderr(), "\n{choices}"));
    ExitCode::from(USAGE)
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return refuse(&error),
    };
    // `farside mpi` runs once for each rank, so there the library warns, on one of them.
    if !matches!(cli, Cli::Mpi { .. }) {
        Settings::warn_of_unknown_names();
    }
    if let Err(error) = Settings::read() {
        return fail(error, USAGE);
    }
    match cli {
        Cli::Run { ranks, no_bind, program } => {
            run(ranks.get().into(), if no_bind { Binding::None } else { Binding::Cores }, &program)
        }
        Cli::Mpi { program } => mpi(&program),
        Cli::Info => info(),
    }
}

fn run(ranks: usize, binding: Binding, program: &Program) -> ExitCode {
    let silencer = Settings::silencer();
    let rank = |_| {
        let mut command = program.command();
        command.envs(silencer.clone());
        command
    };
    match farside_launch::run_with(ranks, binding, rank) {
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
