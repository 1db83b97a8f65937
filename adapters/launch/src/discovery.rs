//! Finds out from the environment which launcher, if any, started this process.

use std::net::TcpStream;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::str::FromStr;
use std::{env, fs, io, mem, process};

use nix::sys::socket::{self, SockType, UnixAddr, sockopt};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::Error;

/// The variables that describe an inherited connection.
const INHERITED: [&str; 3] = ["PMI_FD", "PMI_RANK", "PMI_SIZE"];

/// Launchers that may not speak PMI-1, with the variable in which each gives the job's size.
/// Slurm's is the step's: `SLURM_NTASKS` is also set for a batch script, which runs only once.
const FOREIGN: [(&str, &str); 2] =
    [("Open MPI's mpirun", "OMPI_COMM_WORLD_SIZE"), ("srun", "SLURM_STEP_NUM_TASKS")];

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
pub(crate) fn find_launcher() -> Result<Option<(OwnedFd, Identity)>, Error> {
    if env::var_os("PMI_FD").is_some() {
        return inherit();
    }
    if env::var_os("PMI_PORT").is_some() {
        return dial();
    }
    for (launcher, name) in FOREIGN {
        if let Ok(ranks @ 2..) = variable(name) {
            return Err(Error::UnsupportedLauncher { launcher, ranks });
        }
    }
    Ok(None)
}

pub(crate) fn variable<T: FromStr>(name: &'static str) -> Result<T, Error> {
    let value = env::var(name).unwrap_or_default();
    value.parse().map_err(|_| Error::Variable { name, value })
}

fn inherit() -> Result<Option<(OwnedFd, Identity)>, Error> {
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
    Ok(Some((socket, Identity::Known { rank, size })))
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

fn dial() -> Result<Option<(OwnedFd, Identity)>, Error> {
    let (address, ticket): (String, usize) = (variable("PMI_PORT")?, variable("PMI_ID")?);
    // A rank's children could present its ticket again. So the first user holds a name for it as
    // long as it lives; an abstract one, which leaves no file.
    let name = SocketAddr::from_abstract_name(format!("farside-pmi {address} {ticket}"));
    match name.and_then(|name| UnixDatagram::bind_addr(&name)) {
        Ok(claim) => mem::forget(claim),
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => return Ok(None),
        Err(error) => return Err(Error::Connection(error)),
    }
    let socket = TcpStream::connect(address).map_err(Error::Connection)?;
    socket.set_nodelay(true).map_err(Error::Connection)?;
    Ok(Some((socket.into(), Identity::Ticket(ticket))))
}
