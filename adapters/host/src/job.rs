//! The ranks of a program: starting them, joining them, and the calls that they make together.

use std::cell::RefCell;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use bytemuck::Pod;
use farside_launch::Membership;
use farside_shm::lock;

use crate::raw::{Communicator, Team};
use crate::{Builder, Error, ErrorClass, Result, Window};

/// This process's place among the ranks of a program.
///
/// Creating and freeing windows, [`barrier`](Self::barrier) and [`all_gather`](Self::all_gather)
/// are *collective*: every rank must make the same calls in the same order.
pub struct Job {
    team: Team,
    /// How many collective calls have been made. Its lock keeps threads to one at a time.
    calls: Mutex<u32>,
    launcher: Mutex<Option<Membership>>,
}

/// A collective call, so that ranks can tell when they are not making the same one.
#[derive(Clone, Copy)]
pub(crate) enum Call {
    Barrier,
    /// Of so many bytes.
    AllGather(usize),
    Create,
    /// Of the window that this earlier call created.
    SetHints(u32),
    Free(u32),
    Team,
}

impl Call {
    const NAMES: [&str; 6] = [
        "a barrier",
        "an all-gather",
        "creating a window",
        "setting a window's hints",
        "freeing a window",
        "making a team",
    ];

    fn code(self) -> [u64; 2] {
        match self {
            Self::Barrier => [0, 0],
            Self::AllGather(bytes) => [1, bytes as u64],
            Self::Create => [2, 0],
            Self::SetHints(window) => [3, window.into()],
            Self::Free(window) => [4, window.into()],
            Self::Team => [5, 0],
        }
    }
}

/// The launcher's all-gather, or without a launcher that of a job of one.
struct Bootstrap(RefCell<Option<Membership>>);

impl Communicator for Bootstrap {
    fn rank(&self) -> usize {
        self.0.borrow().as_ref().map_or(0, Membership::rank)
    }

    fn size(&self) -> usize {
        self.0.borrow().as_ref().map_or(1, Membership::size)
    }

    fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        match &mut *self.0.borrow_mut() {
            Some(launcher) => launcher.all_gather(mine, all).map_err(launch_error)?,
            None => all.copy_from_slice(mine),
        }
        Ok(())
    }
}

fn launch_error(error: farside_launch::Error) -> Error {
    Error::new(ErrorClass::Other, error)
}

impl Job {
    /// Joins the ranks that `farside run`, `mpiexec`, `mpirun` or `srun` started. A program that was
    /// started directly is a job of one.
    pub fn join() -> Result<Self> {
        Self::form(Membership::connect().map_err(launch_error)?)
    }

    /// Like [`join`](Self::join), except that a program that was started directly starts `ranks`
    /// copies of itself, with the same arguments. It then waits for them and exits with their
    /// status, so the call returns only in the copies. Make it the first thing in `main`.
    pub fn launch(ranks: usize) -> Result<Self> {
        if let Some(launcher) = Membership::connect().map_err(launch_error)? {
            return Self::form(Some(launcher));
        }
        // One message, instead of one from each copy.
        crate::settings::settings()?;
        let program =
            std::env::current_exe().map_err(|cause| Error::system("find this program", cause))?;
        let outcome = farside_launch::run(ranks, |_| {
            let mut command = Command::new(&program);
            command.args(std::env::args_os().skip(1));
            command
        });
        let outcome = outcome.map_err(launch_error)?;
        if !outcome.success() {
            eprintln!("farside: {outcome}");
        }
        std::process::exit(outcome.code().into())
    }

    /// Makes a job of the `ranks` of an MPI communicator, or of anything else that has an
    /// all-gather. They are not needed afterwards.
    ///
    /// # Safety
    ///
    /// Every rank makes this call, and the all-gather delivers what they give it: the promises that
    /// [`Communicator`] lists.
    pub unsafe fn over(ranks: &dyn Communicator) -> Result<Self> {
        // SAFETY: the caller's promises, passed on.
        let team = unsafe { Team::new(ranks)? };
        Ok(Self { team, calls: Mutex::new(0), launcher: Mutex::new(None) })
    }

    fn form(launcher: Option<Membership>) -> Result<Self> {
        let ranks = Bootstrap(RefCell::new(launcher));
        // SAFETY: the launcher's connection is this call's alone, and only a job's ranks reach its store.
        let job = unsafe { Self::over(&ranks)? };
        *lock(&job.launcher) = ranks.0.into_inner();
        Ok(job)
    }

    /// This process's rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.team.rank()
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.team.size()
    }

    /// Waits until every rank is making `call`, and then runs `body` with the call's number.
    pub(crate) fn collective<R>(
        &self,
        call: Call,
        body: impl FnOnce(&Team, u32) -> Result<R>,
    ) -> Result<R> {
        let mut calls = lock(&self.calls);
        *calls = calls.wrapping_add(1);
        let mine = call.code();
        let Some((other, theirs)) = self.team.announce(Ok(mine))? else {
            return body(&self.team, *calls);
        };
        let [here, there] =
            [mine[0], theirs[0]].map(|name| Call::NAMES[name as usize % Call::NAMES.len()]);
        let differing = if here == there { " with other arguments" } else { "" };
        let message =
            format!("rank {} is at {here}, but rank {other} is at {there}{differing}", self.rank());
        Err(Error::new(ErrorClass::RmaSync, message))
    }

    /// Waits for every rank.
    pub fn barrier(&self) -> Result<()> {
        self.collective(Call::Barrier, |_, _| Ok(()))
    }

    /// Every rank's `value`, by rank.
    ///
    /// ```
    /// # let job = farside::Job::join()?;
    /// let total: usize = job.all_gather(job.rank() + 1)?.iter().sum();
    /// assert_eq!(total, job.size() * (job.size() + 1) / 2);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn all_gather<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        self.collective(Call::AllGather(size_of::<T>()), |team, _| team.gather(value))
    }

    /// Begins a window that has hints. A value that cannot be read fails its creation.
    ///
    /// ```
    /// # let job = farside::Job::join()?;
    /// let window = job.with_hints([("accumulate_max_bytes", "8")]).allocate::<u64>(100)?;
    /// assert_eq!(window.hint("accumulate_max_bytes").as_deref(), Some("8"));
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn with_hints<'h>(
        &self,
        hints: impl IntoIterator<Item = (&'h str, &'h str)>,
    ) -> Builder<'_, 'h> {
        Builder { job: self, hints: hints.into_iter().collect() }
    }

    /// A window of `len` zeroed elements on this rank. This is the fastest flavor: the ranks of a
    /// node reach it with loads and stores.
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<Window<'_, T>> {
        self.with_hints([]).allocate(len)
    }

    /// Like [`allocate`](Self::allocate), but the parts lie back to back and every rank can
    /// [view](crate::Epoch::view) every part. The ranks must be on one machine.
    pub fn allocate_shared<T: Pod>(&self, len: usize) -> Result<Window<'_, T>> {
        self.with_hints([]).allocate_shared(len)
    }

    /// A window over `data`, which [`Window::free`] gives back.
    pub fn create<T: Pod>(&self, data: Vec<T>) -> Result<Window<'_, T>> {
        self.with_hints([]).create(data)
    }

    /// A window over borrowed `data`, such as the stack or a file mapping, for the length of `scope`.
    ///
    /// ```
    /// # let job = farside::Job::join()?;
    /// let mut data = [0u32; 4];
    /// job.expose(&mut data, |window| window.fence(|epoch| epoch.put(&[7], job.rank(), 2)))?;
    /// assert_eq!(data, [0, 0, 7, 0]);
    /// # Ok::<(), farside::Error>(())
    /// ```
    pub fn expose<T: Pod, R>(
        &self,
        data: &mut [T],
        scope: impl FnOnce(&mut Window<'_, T>) -> Result<R>,
    ) -> Result<R> {
        self.with_hints([]).expose(data, scope)
    }

    /// A window with no memory, to which ranks [attach](Window::attach) regions at any time.
    pub fn dynamic<T: Pod>(&self) -> Result<Window<'_, T>> {
        self.with_hints([]).dynamic()
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Job").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.team.leave(std::iter::empty());
        crate::stats::report(self.rank());
        if let Some(launcher) =
            self.launcher.get_mut().unwrap_or_else(PoisonError::into_inner).take()
        {
            // A launcher that has gone needs no goodbye.
            let _ = launcher.finalize();
        }
    }
}
