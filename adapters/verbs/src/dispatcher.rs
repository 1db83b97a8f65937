//! The thread that sleeps on the connections' sockets and on the device's own events. It opens
//! connections, answers questions about keys, and fails a stream whose peer has gone.

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use bytemuck::Zeroable;
use farside_core::ErrorClass;
use farside_tcp::Connection;
use rustix::event::epoll;

use crate::inbox::Inbox;
use crate::queue_pair::{Capacity, Details, QueuePair};
use crate::region::Rights;
use crate::setup::{self, Answer, Partial, Question};
use crate::stream::End;
use crate::{Device, Error, Key, Result, Stream, exposure, lock};

/// The one tag that names no socket.
const DEVICE_EVENTS: usize = 0;

/// Takes a stream once it is open.
type Deliver = Box<dyn FnOnce(Result<Stream>) + Send>;

pub(crate) struct Dispatcher {
    epoll: OwnedFd,
    /// Relaxed: it only has to give each tag once.
    next_tag: AtomicUsize,
    sockets: Mutex<BTreeMap<usize, (Role, Connection)>>,
    /// The process in which the thread runs, which a forked child is not.
    process: OnceLock<Result<u32>>,
}

/// What is awaited on a socket.
enum Role {
    /// A peer's questions. If it has opened a path, this is the other end.
    Asked(Partial<Question>, Option<FarEnd>, Deliver),
    /// The answer that connects a stream which this process has dialled.
    Dialling(Box<Partial<Answer>>, Stream, Deliver),
    /// Only its end, or word that the peer's end of the stream has failed.
    Open(Arc<End>),
}

/// The end of a path that its target keeps. It posts nothing, and is sent nothing but a probe.
struct FarEnd(QueuePair, &'static Inbox);

/// Destroying the pair would discard a probe's entry, and the receive buffer with it.
impl Drop for FarEnd {
    fn drop(&mut self) {
        self.0.close();
        self.1.open().collect();
    }
}

impl Dispatcher {
    pub(crate) fn new() -> Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC);
        Ok(Self {
            epoll: epoll.map_err(|cause| Error::system("make an epoll instance", cause))?,
            next_tag: AtomicUsize::new(DEVICE_EVENTS + 1),
            sockets: Mutex::default(),
            process: OnceLock::new(),
        })
    }

    pub(crate) fn new_tag(&self) -> usize {
        self.next_tag.fetch_add(1, Relaxed)
    }

    fn listen(&self, tag: usize, descriptor: BorrowedFd<'_>) -> Result<()> {
        epoll::add(
            &self.epoll,
            descriptor,
            epoll::EventData::new_u64(tag as u64),
            epoll::EventFlags::IN,
        )
        .map_err(|cause| Error::system("watch a descriptor", cause))
    }

    fn watch(&self, tag: usize, role: Role, socket: Connection) {
        let mut sockets = lock(&self.sockets);
        match self.listen(tag, socket.as_fd()) {
            Ok(()) => drop(sockets.insert(tag, (role, socket))),
            Err(error) => {
                drop(sockets);
                role.fail(error);
            }
        }
    }

    fn take(&self, tag: usize) -> Option<(Role, Connection)> {
        let taken = lock(&self.sockets).remove(&tag);
        taken.inspect(|(_, socket)| _ = epoll::delete(&self.epoll, socket.as_fd()))
    }

    /// Closes a stream's socket. If the stream has `failed`, one byte goes first, or the peer would
    /// take the closing for this process's death.
    pub(crate) fn forget(&self, tag: usize, failed: bool) {
        if let Some((Role::Open(_), socket)) = self.take(tag).filter(|_| failed) {
            let _ = setup::write(&socket, &0u8);
        }
    }

    fn streams(&self) -> Vec<Arc<End>> {
        let end = |(role, _): &(Role, _)| {
            if let Role::Open(end) = role { Some(end.clone()) } else { None }
        };
        lock(&self.sockets).values().filter_map(end).collect()
    }
}

impl Role {
    /// A peer that was asking learns of it from the socket's closing.
    fn fail(self, error: Error) {
        match self {
            Self::Asked(..) => {}
            Self::Dialling(_, _, deliver) => deliver(Err(error)),
            Self::Open(end) => end.fail(&error),
        }
    }
}

impl Device {
    /// Serves the process at the other end of `socket`, which must be one of the job's. If it dials
    /// a [`Stream`], this end goes to `deliver`, on another thread.
    pub fn accept(
        &'static self,
        socket: Connection,
        deliver: impl FnOnce(Stream) + Send + 'static,
    ) -> Result<()> {
        self.start()?;
        setup::prepare(&socket, &self.hardware, false)?;
        let role = Role::Asked(Partial::new(), None, Box::new(|stream| drop(stream.map(deliver))));
        self.dispatcher.watch(self.dispatcher.new_tag(), role, socket);
        Ok(())
    }

    /// Begins to open a stream to the process that [accepts](Self::accept) the other end of `socket`.
    /// The outcome goes to `deliver`, perhaps on another thread. The stream fails when the socket does.
    pub fn dial(
        &'static self,
        socket: Connection,
        deliver: impl FnOnce(Result<Stream>) + Send + 'static,
    ) {
        let ask = || {
            self.start()?;
            setup::prepare(&socket, &self.hardware, false)?;
            let stream = Stream::new(self)?;
            let question = Question::open(setup::OPEN_STREAM, &lock(&stream.end.queue).pair);
            setup::write(&socket, &question).map(|()| stream)
        };
        match ask() {
            Ok(stream) => {
                let (tag, answer) = (stream.tag, Box::new(Partial::new()));
                self.dispatcher.watch(
                    tag,
                    Role::Dialling(answer, stream, Box::new(deliver)),
                    socket,
                );
            }
            Err(error) => deliver(Err(error)),
        }
    }

    pub(crate) fn start(&'static self) -> Result<()> {
        static STARTED: OnceLock<&Device> = OnceLock::new();
        extern "C" fn at_exit() {
            let here = Some(&Ok(std::process::id()));
            if let Some(device) = STARTED.get().filter(|d| d.dispatcher.process.get() == here) {
                let deadline = Instant::now() + device.hardware.patience;
                device.dispatcher.streams().iter().for_each(|end| end.linger(deadline));
            }
        }
        let start = || {
            let events = self.device_events();
            rustix::io::ioctl_fionbio(events, true)
                .map_err(|cause| Error::system("watch the device", cause))?;
            self.dispatcher.listen(DEVICE_EVENTS, events)?;
            farside_shm::spawn_helper("farside-verbs", || self.run())?;
            STARTED.get_or_init(|| self);
            // SAFETY: the function may run at any time.
            unsafe { libc::atexit(at_exit) };
            Ok(std::process::id())
        };
        self.dispatcher.process.get_or_init(start).clone().map(drop)
    }

    fn run(&'static self) {
        let mut ready = [MaybeUninit::uninit(); 32];
        loop {
            let Ok((events, _)) = epoll::wait(&self.dispatcher.epoll, &mut ready, None) else {
                continue;
            };
            for event in events {
                match event.data.u64() as usize {
                    DEVICE_EVENTS => {
                        if !self.take_event() {
                            let _ = epoll::delete(&self.dispatcher.epoll, self.device_events());
                        }
                    }
                    tag => self.attend(tag),
                }
            }
        }
    }

    fn attend(&'static self, tag: usize) {
        // It is out of the table meanwhile, because registering a window may take long.
        let Some((mut role, socket)) = self.dispatcher.take(tag) else { return };
        let mut opened = None;
        let heard = match &mut role {
            Role::Asked(question, path, _) => question.read(&socket).and_then(|question| {
                let Some(question) = question else { return Ok(false) };
                let outcome = self.answer(&question, path, &mut opened);
                setup::write(&socket, &Answer::new(&outcome)).and(outcome).map(|_| opened.is_some())
            }),
            Role::Dialling(answer, stream, _) => answer.read(&socket).and_then(|answer| {
                let connect =
                    |answer: Answer| answer.connect(&self.hardware, &lock(&stream.end.queue).pair);
                Ok(answer.map(connect).transpose()?.is_some())
            }),
            Role::Open(_) => Partial::<u8>::new().read(&socket).and_then(|word| {
                let why = "the RDMA connection has failed at its end";
                word.map_or(Ok(false), |_| Err(Error::new(ErrorClass::Unreachable, why)))
            }),
        };
        match (heard, role, opened) {
            (Err(error), role, _) => role.fail(error),
            (Ok(true), Role::Asked(_, _, deliver), Some(stream))
            | (Ok(true), Role::Dialling(_, stream, deliver), _) => {
                self.dispatcher.watch(stream.tag, Role::Open(stream.end.clone()), socket);
                deliver(Ok(stream));
            }
            (Ok(_), role, _) => self.dispatcher.watch(tag, role, socket),
        }
    }

    /// Does what a peer asks, which may be to make the other end of its `path` or its `stream`.
    fn answer(
        &'static self,
        question: &Question,
        path: &mut Option<FarEnd>,
        stream: &mut Option<Stream>,
    ) -> Result<(Details, Key)> {
        let Self { hardware, inbox, .. } = self;
        let connect = |pair: &QueuePair| {
            pair.connect(hardware, &question.details).map(|()| (pair.details, Key::zeroed()))
        };
        question.check_version()?;
        match question.subject {
            setup::OPEN_STREAM => connect(&lock(&stream.insert(Stream::new(self)?).end.queue).pair),
            setup::OPEN_PATH => {
                let least = Capacity { requests: 1, spans: 1, inline: 0 };
                let rights = Rights::remote(self.has_atomics());
                let pair = QueuePair::new(hardware, &inbox.completions, inbox, least, rights)?;
                connect(&path.insert(FarEnd(pair, inbox)).0)
            }
            setup::FIND_KEY => {
                Ok((Details::zeroed(), exposure::key(self, question.window, question.address)))
            }
            _ => Err(Error::new(ErrorClass::Other, "the question is not one that it knows")),
        }
    }
}
