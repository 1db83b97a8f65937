//! The processes of this machine that share windows: finding them, mapping their pools, and
//! telling whether they live.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, OnceLock};

use bytemuck::{Pod, Zeroable};
use farside_core::ErrorClass;
use rustix::process::{PTracer, Pid};
use rustix::thread::{CpuSet, sched_getaffinity};

use crate::alarm;
use crate::pool::{self, Block, File, Place};
use crate::stripes::{Bench, Stripes};
use crate::wait::{self, Bell};
use crate::{Error, Line, Result, cross_memory, exposure, lock, ring};

/// Changes whenever anything that processes share is laid out differently.
const VERSION: u32 = 3 << 16 | farside_core::wire::VERSION;

/// What another process needs in order to find this one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    version: u32,
    pid: u32,
    fd: u64,
    /// Equal in processes that see the same `/proc`.
    machine: u64,
    /// Equal in processes that have the same network interfaces.
    host: u64,
    /// Random, and so the process's name among its peers.
    pub(crate) token: u64,
    inode: u64,
    page: Place,
    /// Where the process itself maps its page.
    page_address: u64,
}

impl Identity {
    /// The process's name among its peers.
    pub fn token(&self) -> u64 {
        self.token
    }

    /// Equal in processes that can share memory, if they run as one user.
    pub fn machine(&self) -> u64 {
        self.machine
    }

    /// Equal in processes that have the same network interfaces.
    pub fn host(&self) -> u64 {
        self.host
    }

    /// Refuses a process, which is `rank` in messages, whose farside has another version.
    pub fn check_version(&self, rank: usize) -> Result<()> {
        if self.version == VERSION {
            return Ok(());
        }
        let why = format_args!("its protocol version is {:#x}, not {VERSION:#x}", self.version);
        Err(Error::unreachable(rank, why))
    }

    /// Takes into account that the process may compete with this one for cores.
    pub fn note(&self) {
        static KNOWN: LazyLock<Mutex<(BTreeSet<u64>, CpuSet)>> = LazyLock::new(|| {
            Mutex::new((BTreeSet::new(), sched_getaffinity(None).unwrap_or_default()))
        });
        let Ok(this) = Peer::this() else { return };
        if self.machine != this.identity.machine || *self == this.identity {
            return;
        }
        let (processes, cores) = &mut *lock(&KNOWN);
        if processes.insert(self.token)
            && let Ok(theirs) = sched_getaffinity(Pid::from_raw(self.pid as i32))
        {
            let theirs = (0..CpuSet::MAX_CPU).filter(|&core| theirs.is_set(core));
            theirs.for_each(|core| cores.set(core));
            wait::set_crowded(processes.len() + 1 > cores.count() as usize);
            // SAFETY: it takes any number. A session outside this PID namespace is 0, which rustix refuses.
            if unsafe { libc::getsid(self.pid as i32) != libc::getsid(0) } {
                wait::set_apart();
            }
        }
    }

    /// Opens the process's descriptor `fd`, which must lead to `inode`.
    pub(crate) fn open(&self, fd: u64, inode: u64) -> Result<fs::File, String> {
        let path = format!("/proc/{}/fd/{fd}", self.pid);
        let refused = |cause| Error::system(format_args!("open {path}"), cause).to_string();
        // Look before opening: if the process has gone, the path may name anything.
        if fs::metadata(&path).map_err(refused)?.ino() != inode {
            return Err(format!("{path} is not farside's"));
        }
        fs::File::options().read(true).write(true).open(&path).map_err(refused)
    }
}

/// The words that a process shares with all its peers, whatever the window.
#[repr(C)]
pub(crate) struct Page {
    /// Wakes its threads that wait inside farside.
    pub(crate) bell: Line<Bell>,
    /// Wakes its progress thread.
    pub(crate) progress_bell: Line<Bell>,
    /// How often its host MPI has called the progress hook. It only tunes waits, so it is relaxed.
    pub(crate) host_polls: Line<AtomicU32>,
    pub(crate) alarm: alarm::Notice,
    pub(crate) stripes: Stripes,
    pub(crate) inbox: ring::Inbox,
    pub(crate) windows: [exposure::Entry; exposure::Exposure::LIMIT],
}

/// A process whose pool is open here; this process is one too. Once met it is never forgotten.
pub struct Peer {
    pub(crate) identity: Identity,
    pub(crate) page: &'static Page,
    file: &'static File,
    started: u64,
    cross_memory: OnceLock<Result<()>>,
    bench: OnceLock<Option<&'static Bench>>,
    pub(crate) lane: OnceLock<&'static ring::Outbound>,
    pub(crate) inbound: OnceLock<ring::Inbound>,
    pub(crate) alarm: OnceLock<fs::File>,
    /// Set once [`newly_dead`](Self::newly_dead) has reported it.
    reported: OnceLock<()>,
}

static THIS: LazyLock<Result<Peer>> =
    LazyLock::new(|| Peer::introduce().map_err(|cause| Error::new(ErrorClass::Unreachable, cause)));
static PEERS: Mutex<BTreeMap<u64, &'static Peer>> = Mutex::new(BTreeMap::new());

impl Peer {
    /// This process.
    #[inline]
    pub fn this() -> Result<&'static Self> {
        THIS.as_ref().map_err(Error::clone)
    }

    /// This process, if it has shared anything yet.
    #[inline(always)]
    pub(crate) fn this_if_introduced() -> Option<&'static Self> {
        LazyLock::get(&THIS)?.as_ref().ok()
    }

    fn introduce() -> Result<Self> {
        let proc = |cause| Error::system("read /proc", cause);
        let mut machine = DefaultHasher::new();
        fs::read("/proc/sys/kernel/random/boot_id").map_err(proc)?.hash(&mut machine);
        let mut host = machine.clone();
        fs::read_link("/proc/self/ns/pid").map_err(proc)?.hash(&mut machine);
        // A kernel without network namespaces has no such link.
        fs::read_link("/proc/self/ns/net").ok().hash(&mut host);

        let file = pool::file()?;
        let (pointer, page) = Block::new(size_of::<Page>() as u64, 64)?.leak();
        let identity = Identity {
            version: VERSION,
            pid: std::process::id(),
            fd: file.fd().as_raw_fd() as u64,
            machine: machine.finish(),
            host: host.finish(),
            token: RandomState::new().hash_one(()),
            inode: rustix::fs::fstat(file.fd()).map_err(|cause| proc(cause.into()))?.st_ino,
            page,
            page_address: pointer.addr().get() as u64,
        };
        // Under Yama this lets the launcher's descendants, and nobody else, use the cross-memory
        // calls on this process. Without Yama it fails, and nothing is needed.
        if let Some(launcher) = rustix::process::getppid().filter(|parent| !parent.is_init()) {
            let _ = rustix::process::set_ptracer(PTracer::ProcessID(launcher));
        }
        // SAFETY: both are this process's own.
        unsafe { Self::new(identity, file) }
    }

    /// # Safety
    ///
    /// `identity` is a process's own, and `file` its pool.
    unsafe fn new(identity: Identity, file: &'static File) -> Result<Self> {
        // SAFETY: the owner keeps a zeroed block there for good, and a page is all atomics.
        let page: &Page = unsafe { file.pointer(identity.page)?.cast().as_ref() };
        page.stripes.meet();
        let (cross_memory, lane) = (OnceLock::new(), OnceLock::new());
        Ok(Self {
            identity,
            page,
            file,
            started: status(identity.pid).unwrap_or_default().started,
            cross_memory,
            lane,
            bench: OnceLock::new(),
            inbound: OnceLock::new(),
            alarm: OnceLock::new(),
            reported: OnceLock::new(),
        })
    }

    /// How others find this peer.
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// The process that `identity` describes, which is `rank` in messages.
    ///
    /// # Safety
    ///
    /// `identity` is what some process's [`identity`](Self::identity) gave.
    pub unsafe fn meet(identity: Identity, rank: usize) -> Result<&'static Self> {
        let this = Self::this()?;
        if identity == this.identity {
            return Ok(this);
        }
        let mut peers = lock(&PEERS);
        if let Some(peer) = peers.get(&identity.token) {
            return Ok(peer);
        }

        identity.check_version(rank)?;
        if identity.machine != this.identity.machine {
            return Err(Error::unreachable(
                rank,
                "it is on another machine or in another PID namespace",
            ));
        }
        let fd = identity
            .open(identity.fd, identity.inode)
            .map_err(|why| Error::unreachable(rank, why))?;
        let file = Box::leak(Box::new(File::new(fd.into())));
        // SAFETY: the caller vouches for the identity, and `open` has checked the file against it.
        let peer = Box::leak(Box::new(unsafe { Self::new(identity, file)? }));
        peers.insert(identity.token, peer);
        Ok(peer)
    }

    /// A peer that has been met.
    pub(crate) fn named(token: u64) -> Option<&'static Self> {
        lock(&PEERS).get(&token).copied()
    }

    /// The tokens of the peers that have ended since the last call.
    pub fn newly_dead() -> Vec<u64> {
        let peers = Vec::from_iter(lock(&PEERS).values().copied());
        let is_news = |peer: &&Self| {
            peer.reported.get().is_none() && !peer.is_alive() && peer.reported.set(()).is_ok()
        };
        peers.into_iter().filter(is_news).map(|peer| peer.identity.token).collect()
    }

    /// A number that changes while any other process waits inside its host MPI.
    pub(crate) fn host_polls() -> u32 {
        lock(&PEERS)
            .values()
            .fold(0, |sum, peer| sum.wrapping_add(peer.page.host_polls.0.load(Relaxed)))
    }

    /// Whether any other process has a core or wants one, just now.
    pub(crate) fn any_is_running() -> bool {
        lock(&PEERS).values().any(|peer| status(peer.pid()).is_some_and(|status| status.running))
    }

    pub(crate) fn pid(&self) -> u32 {
        self.identity.pid
    }

    /// Whether this is the calling process.
    pub(crate) fn is_this(&self) -> bool {
        Self::this().is_ok_and(|this| std::ptr::eq(this, self))
    }

    /// Where a place in this peer's pool is mapped here.
    ///
    /// # Safety
    ///
    /// `place` is in a [`Block`] that the peer has or once had.
    #[inline]
    pub unsafe fn pointer(&self, place: Place) -> Result<NonNull<u8>> {
        // SAFETY: the caller's promise, passed on.
        unsafe { self.file.pointer(place) }
    }

    /// This process's seats at the peer's stripes, if it can visit them.
    pub(crate) fn bench(&self) -> Option<&'static Bench> {
        *self.bench.get_or_init(|| self.page.stripes.enroll())
    }

    /// Whether the process still runs, or is merely stopped.
    pub(crate) fn is_alive(&self) -> bool {
        status(self.pid())
            .is_some_and(|now| now.started == self.started || now.started.min(self.started) == 0)
    }

    /// Fails if the process has died.
    pub(crate) fn watch(&self) -> Result<()> {
        if self.is_alive() {
            return Ok(());
        }
        Err(Error::new(ErrorClass::ProcFailed, format_args!("process {} has died", self.pid())))
    }

    /// Whether the cross-memory calls reach this peer. The first call tries them.
    #[inline]
    pub fn cross_memory(&self) -> &Result<()> {
        self.cross_memory
            .get_or_init(|| cross_memory::probe(self.pid(), self.identity.page_address))
    }
}

/// What the kernel says of a live process.
#[derive(Default)]
pub(crate) struct Status {
    /// When it started, which tells it from a later one with its number; 0 if that is not known.
    started: u64,
    running: bool,
}

/// The status of a process, unless it has died. Only proof counts as death.
pub(crate) fn status(pid: u32) -> Option<Status> {
    let stat = match fs::read(format!("/proc/{pid}/stat")) {
        Ok(stat) => stat,
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
            return None;
        }
        Err(_) => return Some(Status::default()),
    };
    // The fields from the third on follow the command's name, which may hold anything.
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<&str> = stat.rsplit(')').next()?.split_whitespace().collect();
    let (state, threads, started) =
        (*fields.first()?, *fields.get(17)?, fields.get(19)?.parse().ok()?);
    // A zombie with other threads is a process whose main thread has left.
    let dead = matches!(state, "Z" | "X") && matches!(threads, "0" | "1");
    (!dead).then_some(Status { started, running: state == "R" })
}
