//! Watches over a job's ranks from start to end.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::time::Instant;
use std::{io, mem, ptr};

use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};
use rustix::io::Errno;
use rustix::process::Signal;
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use crate::message::outline;
use crate::orphans::Orphans;
use crate::outcome::Failure;
use crate::rank::{self, Connection, Process};
use crate::server::{Action, Server, Stage};
use crate::{Error, Options, Outcome};

/// Runs `command(rank)` for each of `ranks` ranks, bound to cores, and waits for all of them.
///
/// The ranks are children of this process and write to its output; only rank 0 gets its input.
/// When one fails, or this process gets SIGINT, SIGTERM or SIGHUP, all are ended: first with
/// SIGTERM, then with SIGKILL. They are killed too if this process is. When called on the main
/// thread, it also ends any process that a rank leaves behind.
///
/// It is meant to be the last thing that a program does: those three signals stay caught
/// afterwards, and no longer end the process.
///
/// # Errors
///
/// If the job cannot be started or watched; no rank is left running. A rank that fails is not an
/// error, but an [`Outcome`].
pub fn run(ranks: usize, command: impl FnMut(usize) -> Command) -> Result<Outcome, Error> {
    run_with(ranks, Options::default(), command)
}

/// [`run`], with a choice of whether to bind the ranks to cores, and of how soon to end them.
///
/// # Errors
///
/// As for [`run`].
pub fn run_with(
    ranks: usize,
    options: impl Into<Options>,
    command: impl FnMut(usize) -> Command,
) -> Result<Outcome, Error> {
    if ranks == 0 {
        return Err(Error::NoRanks);
    }
    let mut job = Job::new(options.into()).map_err(Error::Supervise)?;
    job.start(ranks, command)?;
    job.supervise(&mut Server::new(ranks)).map_err(Error::Supervise)
}

/// What woke the launcher.
#[derive(Clone, Copy)]
enum Source {
    Signal,
    Request(usize),
    Exit(usize),
}

struct Rank {
    process: Option<Process>,
    connection: Option<Connection>,
    /// Its place among the ranks' departures. A failing rank hangs up before it exits, and in
    /// between its peers may notice, fail and exit, so the order of exits alone would mislead.
    departure: Option<u64>,
}

struct Job {
    options: Options,
    ranks: Vec<Rank>,
    /// Epoll reports events in the order in which they came, however late this process wakes.
    epoll: OwnedFd,
    /// Indexed by an event's data.
    sources: Vec<Source>,
    signals: SignalDelivery<UnixStream, SignalOnly>,
    orphans: Option<Orphans>,
    /// Counts events, to put them in order.
    clock: u64,
    /// The earliest failure so far, with its place in that order.
    failure: Option<(u64, Failure)>,
    /// When the survivors get their next signal.
    deadline: Option<Instant>,
    /// Once the launcher has signalled the ranks, their deaths are its own doing.
    signalled: bool,
}

impl Job {
    fn new(options: Options) -> io::Result<Self> {
        let mut caught = vec![SIGINT, SIGTERM, SIGCHLD];
        if !ignores_hangup() {
            caught.push(SIGHUP);
        }
        let (read, write) = UnixStream::pair()?;
        let signals = SignalDelivery::with_pipe(read, write, SignalOnly, caught)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let mut sources = Vec::new();
        watch(&epoll, &mut sources, signals.get_read(), Source::Signal)?;
        Ok(Self {
            options,
            ranks: Vec::new(),
            epoll,
            sources,
            signals,
            orphans: Orphans::adopt(),
            clock: 0,
            failure: None,
            deadline: None,
            signalled: false,
        })
    }

    fn start(
        &mut self,
        ranks: usize,
        mut command: impl FnMut(usize) -> Command,
    ) -> Result<(), Error> {
        let cpus = self.options.binding.plan(ranks);
        for rank in 0..ranks {
            let mut command = command(rank);
            let (process, connection) =
                rank::start(&mut command, rank, ranks, cpus.get(rank).copied()).map_err(
                    |cause| {
                        let program = command.get_program().display().to_string();
                        Error::Start { rank, program, cause }
                    },
                )?;
            watch(&self.epoll, &mut self.sources, &connection, Source::Request(rank))
                .and_then(|()| watch(&self.epoll, &mut self.sources, &process, Source::Exit(rank)))
                .map_err(Error::Supervise)?;
            let (process, connection) = (Some(process), Some(connection));
            self.ranks.push(Rank { process, connection, departure: None });
        }
        Ok(())
    }

    fn supervise(&mut self, server: &mut Server) -> io::Result<Outcome> {
        let mut events = Vec::with_capacity(self.sources.len());
        while self.processes().next().is_some() {
            let left = self.deadline.map(|at| at.saturating_duration_since(Instant::now()));
            let timeout = left.and_then(|left| Timespec::try_from(left).ok());
            match epoll::wait(&self.epoll, spare_capacity(&mut events), timeout.as_ref()) {
                Ok(_) | Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
            // Ctrl-C reaches the ranks too, and their deaths must not pass for the cause.
            self.handle_signals();
            for event in events.drain(..) {
                self.clock += 1;
                match self.sources[event.data.u64() as usize] {
                    Source::Signal => {}
                    Source::Request(rank) => self.serve(rank, server)?,
                    Source::Exit(rank) => self.reap(rank)?,
                }
            }
            self.break_hopeless_barrier(server)?;
            if self.deadline.is_some_and(|at| at <= Instant::now()) {
                self.escalate();
            }
        }
        Ok(Outcome(self.failure.take().map(|(_, failure)| failure)))
    }

    fn processes(&self) -> impl Iterator<Item = &Process> {
        self.ranks.iter().filter_map(|rank| rank.process.as_ref())
    }

    fn handle_signals(&mut self) {
        for signal in self.signals.pending() {
            if signal == SIGCHLD {
                if let Some(orphans) = &self.orphans {
                    orphans.reap(&self.processes().map(Process::pid).collect::<Vec<_>>());
                }
                continue;
            }
            // After a first Ctrl-C the ranks may be running handlers of their own, and each further
            // one means "sooner". Other signals often come in pairs, so they only skip the grace.
            let hurry = if signal == SIGINT { self.failure.is_some() } else { !self.signalled };
            self.fail(self.clock, Failure::Interrupted { signal });
            if hurry {
                self.escalate();
            }
        }
    }

    fn serve(&mut self, rank: usize, server: &mut Server) -> io::Result<()> {
        let Some(connection) = &mut self.ranks[rank].connection else { return Ok(()) };
        let Some(requests) = connection.receive() else {
            if matches!(server.stages()[rank], Stage::Joined | Stage::InBarrier) {
                self.ranks[rank].departure.get_or_insert(self.clock);
            }
            return self.hang_up(rank);
        };
        for request in requests {
            match server.handle(rank, &request) {
                Action::Reply(line) => reply(&self.ranks[rank..=rank], &line),
                Action::Broadcast(line) => reply(&self.ranks, line),
                Action::Wait => {}
                Action::Abort(code) => {
                    self.fail(self.clock, Failure::Aborted { rank, code });
                    return self.hang_up(rank);
                }
                Action::Refuse => {
                    let request = outline(&request).chars().take(80).collect();
                    self.fail(self.clock, Failure::BadRequest { rank, request });
                    return self.hang_up(rank);
                }
            }
        }
        Ok(())
    }

    // Closing a descriptor does not take it out of the epoll set while a child that another
    // thread has forked holds a copy. So `hang_up` and `reap` do that first.
    fn hang_up(&mut self, rank: usize) -> io::Result<()> {
        if let Some(connection) = self.ranks[rank].connection.take() {
            epoll::delete(&self.epoll, connection)?;
        }
        Ok(())
    }

    fn reap(&mut self, rank: usize) -> io::Result<()> {
        let Some(process) = self.ranks[rank].process.take() else { return Ok(()) };
        epoll::delete(&self.epoll, &process)?;
        let status = process.reap()?;
        if !status.success() {
            let departure = self.ranks[rank].departure.unwrap_or(self.clock);
            self.fail(departure, Failure::Ended { rank, status });
        }
        Ok(())
    }

    /// Hangs up on the ranks that wait in a barrier that another rank will never reach.
    fn break_hopeless_barrier(&mut self, server: &Server) -> io::Result<()> {
        let stages = server.stages();
        let absent = (0..stages.len()).find(|&rank| match stages[rank] {
            Stage::Started | Stage::Joined => self.ranks[rank].process.is_none(),
            Stage::InBarrier => false,
            Stage::Finalized => true,
        });
        let Some(absent) = absent else { return Ok(()) };
        for waiter in (0..stages.len()).filter(|&rank| stages[rank] == Stage::InBarrier) {
            let joined = stages[absent] != Stage::Started;
            self.fail(self.clock, Failure::Deserted { rank: absent, joined });
            self.hang_up(waiter)?;
        }
        Ok(())
    }

    fn fail(&mut self, when: u64, failure: Failure) {
        match &self.failure {
            None => self.deadline = Instant::now().checked_add(self.options.grace),
            Some((first, _)) if self.signalled || *first <= when => return,
            Some(_) => {}
        }
        self.failure = Some((when, failure));
    }

    fn escalate(&mut self) {
        let signal = if self.signalled { Signal::KILL } else { Signal::TERM };
        self.processes().for_each(|process| process.signal(signal));
        self.signalled = true;
        self.deadline = Instant::now().checked_add(self.options.patience);
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.ranks.clear();
        if let Some(orphans) = self.orphans.take() {
            orphans.end(self.options.patience);
        }
    }
}

fn reply(ranks: &[Rank], line: &str) {
    ranks.iter().filter_map(|rank| rank.connection.as_ref()).for_each(|to| to.reply(line));
}

fn watch(
    epoll: &OwnedFd,
    sources: &mut Vec<Source>,
    fd: impl AsFd,
    source: Source,
) -> io::Result<()> {
    epoll::add(epoll, fd, epoll::EventData::new_u64(sources.len() as u64), epoll::EventFlags::IN)?;
    sources.push(source);
    Ok(())
}

/// True under `nohup`, where neither the launcher nor its ranks may react to SIGHUP.
fn ignores_hangup() -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(SIGHUP, ptr::null(), &mut current);
        current.sa_sigaction == libc::SIG_IGN
    }
}
