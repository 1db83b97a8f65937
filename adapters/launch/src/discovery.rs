//! Finds out from the environment which launcher, if any, started this process.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::str::FromStr;
use std::{env, fs, io, mem, process};

use nix::sys::socket::{self, SockType, UnixAddr, sockopt};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::Error;
use crate::pmix::Library;

/// The variables that describe an inherited connection.
const INHERITED: [&str; 3] = ["PMI_FD", "PMI_RANK", "PMI_SIZE"];

/// Launchers that may offer no protocol: the variable in which each gives the job's size, and what
/// to do about it. Slurm's is the step's: `SLURM_NTASKS` is also set for a batch script, which runs
/// only once. The first one set counts, because `mpirun` starts its daemons with `srun`.
const FOREIGN: [(&str, &str, &str); 2] = [
    (
        "Open MPI's mpirun",
        "OMPI_COMM_WORLD_SIZE",
        "let its PMIX_* variables reach the program, or use Open MPI 4 or later",
    ),
    ("srun", "SLURM_STEP_NUM_TASKS", "use `srun --mpi=pmi2` or `srun --mpi=pmix`"),
];

/// The way to the launcher.
pub(crate) enum Launcher {
    Pmi(OwnedFd, Identity),
    Pmix(Library),
}

/// What the launcher has said about this process so far.
pub(crate) enum Identity {
    Known {
        rank: usize,
        size: usize,
    },
    /// A number to present to the launcher, which answers with rank and size.
    Ticket(usize),
}

/// Takes over the connection to the launcher. Must not run on two threads at once.
pub(crate) fn find_launcher() -> Result<Option<Launcher>, Error> {
    let is_set = |name| env::var_os(name).is_some();
    if is_set("PMI_FD") {
        let inherited = inherit()?;
        // Where Slurm gives every step PMI-1, the daemons of `mpirun` pass its variables on.
        if inherited.is_some() || !(is_set("OMPI_COMM_WORLD_SIZE") && is_set("PMIX_NAMESPACE")) {
            return Ok(inherited);
        }
    } else if is_set("PMI_PORT") {
        return dial();
    }
    let foreign = FOREIGN
        .into_iter()
        .find_map(|(launcher, name, remedy)| Some((launcher, variable(name).ok()?, remedy)));
    match (is_set("PMIX_NAMESPACE"), foreign) {
        // A job of one can do without the library.
        (true, Some((_, 1, _))) => load_pmix().or(Ok(None)),
        (true, _) => load_pmix(),
        (false, Some((launcher, ranks @ 2.., remedy))) => {
            Err(Error::UnsupportedLauncher { launcher, ranks, remedy })
        }
        (false, _) => Ok(None),
    }
}

fn load_pmix() -> Result<Option<Launcher>, Error> {
    let (job, rank): (String, u32) = (variable("PMIX_NAMESPACE")?, variable("PMIX_RANK")?);
    let library = Library::load()?;
    let first = claim(("PMIx", job, rank, env::var_os("PMIX_SERVER_TMPDIR")))?;
    Ok(first.then_some(Launcher::Pmix(library)))
}

/// Whether this process is the first to use `place` in a job. A rank's children inherit what names
/// its place, so the first user holds a socket's name for it as long as it lives: an abstract one,
/// which leaves no file.
fn claim(place: impl Hash) -> Result<bool, Error> {
    let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(place);
    let name = SocketAddr::from_abstract_name(format!("farside-rank-{digest:x}"));
    match name.and_then(|name| UnixDatagram::bind_addr(&name)).map(mem::forget) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Ok(false),
        Err(error) => Err(Error::Connection(error)),
    }
}

pub(crate) fn variable<T: FromStr>(name: &'static str) -> Result<T, Error> {
    let value = env::var(name).unwrap_or_default();
    value.parse().map_err(|_| Error::Variable { name, value })
}

fn inherit() -> Result<Option<Launcher>, Error> {
    let fd = variable("PMI_FD")?;
    if !leads_to_launcher(fd) {
        return Ok(None);
    }
    let (rank, size): (usize, usize) = (variable("PMI_RANK")?, variable("PMI_SIZE")?);
    if rank >= size {
        return Err(Error::Variable { name: "PMI_RANK", value: rank.to_string() });
    }
    // SAFETY: the descriptor is open, and the launcher left it here for a PMI client to own. The
    // flag set next makes `leads_to_launcher` refuse it from now on, so there is no second owner.
    let socket = unsafe { OwnedFd::from_raw_fd(fd) };
    fcntl_setfd(&socket, FdFlags::CLOEXEC).map_err(|errno| Error::Connection(errno.into()))?;
    Ok(Some(Launcher::Pmi(socket, Identity::Known { rank, size })))
}

/// A rank's children inherit its variables but not its connection, and there the number may be
/// anything. A launcher's descriptor came through an exec, and is one end of a stream socket pair
/// whose maker is not itself under the same variables.
fn leads_to_launcher(fd: RawFd) -> bool {
    // SAFETY: reading the flags has no effect, and fails if the descriptor is not open.
    if unsafe { libc::fcntl(fd, libc::F_GETFD) } != 0 {
        return false;
    }
    // SAFETY: it was open just now, and is only queried.
    let borrowed = unsafe { BorrowedFd::borrow_raw(fd) };
    socket::getsockopt(&borrowed, sockopt::SockType) == Ok(SockType::Stream)
        && socket::getpeername::<UnixAddr>(fd).is_ok_and(|peer| peer.is_unnamed())
        && socket::getsockopt(&borrowed, sockopt::PeerCredentials)
            .is_ok_and(|maker| !has_our_variables(maker.pid()))
}

/// False also where the process is hidden from us, as a launcher outside a container is.
fn has_our_variables(pid: libc::pid_t) -> bool {
    if u32::try_from(pid) == Ok(process::id()) {
        return true;
    }
    let theirs = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    INHERITED.iter().all(|name| {
        let ours = format!("{name}={}", env::var(name).unwrap_or_default());
        theirs.split(|&byte| byte == 0).any(|entry| entry == ours.as_bytes())
    })
}

fn dial() -> Result<Option<Launcher>, Error> {
    let (address, ticket): (String, usize) = (variable("PMI_PORT")?, variable("PMI_ID")?);
    if !claim(("PMI-1", &address, ticket))? {
        return Ok(None);
    }
    let socket = TcpStream::connect(address).map_err(Error::Connection)?;
    socket.set_nodelay(true).map_err(Error::Connection)?;
    Ok(Some(Launcher::Pmi(socket.into(), Identity::Ticket(ticket))))
}
