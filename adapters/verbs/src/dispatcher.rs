//! The thread that sleeps on the completion channel, the device's own events and the connections'
//! sockets. It wakes whoever waits for a stream, and answers peers' questions.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use bytemuck::Zeroable;
use farside_core::ErrorClass;
use rdma_mummy_sys::*;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};

use crate::inbox::{self, Inbox};
use crate::mailbox::Mailbox;
use crate::queue_pair::{Capacity, Details, QueuePair};
use crate::region::Rights;
use crate::setup::{self, Question};
use crate::stream::End;
use crate::{Device, Error, Key, Result, Stream, exposure, lock};

/// The tags, after the inboxes', that name no connection.
const COMPLETION_EVENTS: usize = 2;
const DEVICE_EVENTS: usize = 3;
/// How long requests may wait once the thread that was polling for them has gone.
const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000 };

pub(crate) struct Dispatcher {
    epoll: OwnedFd,
    /// Relaxed: it only has to give each tag once.
    next_tag: AtomicUsize,
    sockets: Mutex<BTreeMap<usize, Socket>>,
    /// The process in which the thread runs, which a forked child is not.
    process: OnceLock<Result<u32>>,
}

enum Socket {
    /// A stream's. Nothing more is said on it, so if it is readable it has closed.
    Stream(TcpStream, Arc<End>),
    Asking(Asker),
}

/// A socket on which a peer may ask questions.
struct Asker {
    /// The end of the peer's path. It goes before the socket, whose closing tells the peer.
    path: Option<QueuePair>,
    socket: TcpStream,
    question: Question,
    filled: usize,
    deliver: Box<dyn FnOnce(Stream) + Send>,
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
        let data = epoll::EventData::new_u64(tag as u64);
        rustix::io::ioctl_fionbio(descriptor, true)
            .and_then(|()| epoll::add(&self.epoll, descriptor, data, epoll::EventFlags::IN))
            .map_err(|cause| Error::system("watch a descriptor", cause))
    }

    /// Closing a socket is not enough to take it out of epoll: a forked child may hold it too.
    fn ignore(&self, socket: &TcpStream) {
        let _ = epoll::delete(&self.epoll, socket);
    }

    fn watch(&self, tag: usize, socket: Socket) -> Result<()> {
        let mut sockets = lock(&self.sockets);
        let (Socket::Stream(stream, _) | Socket::Asking(Asker { socket: stream, .. })) = &socket;
        self.listen(tag, stream.as_fd())?;
        sockets.insert(tag, socket);
        Ok(())
    }

    pub(crate) fn forget(&self, tag: usize) {
        let socket = lock(&self.sockets).remove(&tag);
        if let Some(Socket::Stream(socket, _)) = socket {
            self.ignore(&socket);
        }
    }

    fn streams(&self) -> Vec<Arc<End>> {
        let end = |socket: &Socket| match socket {
            Socket::Stream(_, end) => Some(end.clone()),
            Socket::Asking(_) => None,
        };
        lock(&self.sockets).values().filter_map(end).collect()
    }
}

impl Device {
    /// Serves the process at the other end of `socket`, which must be one of the job's. If it dials
    /// a [`Stream`], this end goes to `deliver`, on another thread.
    pub fn accept(
        &'static self,
        socket: TcpStream,
        deliver: impl FnOnce(Stream) + Send + 'static,
    ) -> Result<()> {
        self.start()?;
        socket.set_nodelay(true).map_err(setup::gone)?;
        let (question, deliver) = (Question::zeroed(), Box::new(deliver));
        let asker = Asker { path: None, socket, question, filled: 0, deliver };
        self.dispatcher.watch(self.dispatcher.new_tag(), Socket::Asking(asker))
    }

    /// Takes in requests without a system call or an interrupt. If it returns true, some accepted
    /// stream has bytes and nobody has been woken, so the caller must receive from them all.
    #[inline]
    pub fn poll(&self) -> bool {
        let mut arrived = false;
        if let Some(mut inbox) = self.requests.try_open() {
            inbox.sort(|_, mailbox, bytes| {
                mailbox.keep(bytes, false);
                arrived = true;
            });
        }
        arrived
    }

    pub(crate) fn watch_stream(
        &'static self,
        tag: usize,
        socket: TcpStream,
        end: Arc<End>,
    ) -> Result<()> {
        self.start()?;
        self.dispatcher.watch(tag, Socket::Stream(socket, end))
    }

    fn start(&'static self) -> Result<()> {
        static STARTED: OnceLock<&Device> = OnceLock::new();
        extern "C" fn at_exit() {
            let here = Some(&Ok(std::process::id()));
            if let Some(device) = STARTED.get().filter(|d| d.dispatcher.process.get() == here) {
                let deadline = Instant::now() + device.hardware.patience;
                device.dispatcher.streams().iter().for_each(|end| end.linger(deadline));
            }
        }
        let start = || {
            // SAFETY: the context keeps its descriptor open for ever.
            let own_events =
                unsafe { BorrowedFd::borrow_raw((*self.hardware.context.raw()).async_fd) };
            self.dispatcher.listen(DEVICE_EVENTS, own_events)?;
            self.dispatcher.listen(COMPLETION_EVENTS, self.hardware.events.descriptor())?;
            farside_shm::stats::expect_threads();
            let thread = std::thread::Builder::new().name("farside-verbs".into());
            thread.spawn(|| self.run()).map_err(|cause| Error::system("start a thread", cause))?;
            STARTED.get_or_init(|| self);
            // SAFETY: the function may run at any time.
            unsafe { libc::atexit(at_exit) };
            Ok(std::process::id())
        };
        self.dispatcher.process.get_or_init(start).clone().map(drop)
    }

    fn run(&'static self) {
        // The program's signal handlers expect to run on its own threads.
        // SAFETY: the set is filled before it is read.
        unsafe {
            let mut signals = std::mem::zeroed();
            libc::sigfillset(&raw mut signals);
            libc::pthread_sigmask(libc::SIG_BLOCK, &raw const signals, std::ptr::null_mut());
        }
        let (epoll, inboxes) = (&self.dispatcher.epoll, [&self.requests, &self.replies]);
        // For each inbox, whether a look is owed.
        let mut due = [false; 2];
        let mut ready = [MaybeUninit::uninit(); 32];
        loop {
            let napping = due.contains(&true);
            if napping {
                // epoll's own time limit counts whole milliseconds.
                let _ = poll(&mut [PollFd::new(epoll, PollFlags::IN)], Some(&NAP));
            }
            let limit = napping.then_some(&Timespec { tv_sec: 0, tv_nsec: 0 });
            let Ok((events, _)) = epoll::wait(epoll, &mut ready, limit) else { continue };
            for event in events {
                match event.data.u64() as usize {
                    COMPLETION_EVENTS => match self.hardware.events.take() {
                        Some(inbox @ (Inbox::REQUESTS | Inbox::REPLIES)) => due[inbox] = true,
                        Some(tag) => self.wake(tag),
                        None => {}
                    },
                    DEVICE_EVENTS => self.take_device_event(),
                    tag => self.attend(tag),
                }
            }
            for (due, inbox) in due.iter_mut().zip(inboxes) {
                *due = *due && inbox.open().dispatch();
            }
        }
    }

    fn wake(&self, tag: usize) {
        if let Some(Socket::Stream(_, end)) = lock(&self.dispatcher.sockets).get(&tag) {
            end.with_mailbox(Mailbox::wake);
        }
    }

    /// Fails the streams that the device says have failed. A path's errors show at its origin.
    fn take_device_event(&self) {
        use ibv_event_type::*;
        let mut event = MaybeUninit::<ibv_async_event>::zeroed();
        // SAFETY: the event's object lives until it is acknowledged. Its type is read as a number,
        // because a newer library may have types that the bindings' enum lacks.
        let (everything, pair) = unsafe {
            if ibv_get_async_event(self.hardware.context.raw(), event.as_mut_ptr()) != 0 {
                return;
            }
            let kind = (&raw const (*event.as_ptr()).event_type).cast::<u32>().read();
            let among = |kinds: [ibv_event_type; 3]| kinds.map(|kind| kind as u32).contains(&kind);
            let pair = among([IBV_EVENT_QP_FATAL, IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_ACCESS_ERR])
                .then(|| (*(*event.as_ptr()).element.qp).qp_num);
            ibv_ack_async_event(event.as_mut_ptr());
            (among([IBV_EVENT_DEVICE_FATAL, IBV_EVENT_CQ_ERR, IBV_EVENT_SRQ_ERR]), pair)
        };
        for inbox in [&self.requests, &self.replies] {
            let mut inbox = inbox.open();
            if everything {
                inbox.fail(&inbox::device_failure());
            } else if let Some(mailbox) = pair.and_then(|number| inbox.mailbox(number)) {
                mailbox.fail(&Error::new(ErrorClass::Other, "its queue pair here has failed"));
            }
        }
    }

    fn attend(&'static self, tag: usize) {
        // It is out of the table meanwhile, because registering a window may take long.
        let socket = lock(&self.dispatcher.sockets).remove(&tag);
        match socket {
            Some(Socket::Stream(socket, end)) => {
                self.dispatcher.ignore(&socket);
                let cause = (&socket).read(&mut [0]).err();
                end.fail(&setup::gone(cause.unwrap_or(io::ErrorKind::UnexpectedEof.into())));
            }
            Some(Socket::Asking(mut asker)) => match self.hear(&mut asker) {
                Ok(None) => drop(lock(&self.dispatcher.sockets).insert(tag, Socket::Asking(asker))),
                ending => {
                    self.dispatcher.ignore(&asker.socket);
                    // On an error the socket closes, which is how the peer learns of it.
                    if let Ok(Some(stream)) = ending
                        && stream.tie_to(asker.socket).is_ok()
                    {
                        (asker.deliver)(stream);
                    }
                }
            },
            None => {}
        }
    }

    /// Reads on, and answers the question if that completes it. Gives the stream that it opened.
    fn hear(&'static self, asker: &mut Asker) -> Result<Option<Stream>> {
        match asker.socket.read(&mut bytemuck::bytes_of_mut(&mut asker.question)[asker.filled..]) {
            Ok(0) => return Err(setup::gone(io::ErrorKind::UnexpectedEof.into())),
            Ok(count) => asker.filled = (asker.filled + count) % size_of::<Question>(),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            Err(cause) => return Err(setup::gone(cause)),
        }
        if asker.filled != 0 {
            return Ok(None);
        }
        let (Question { subject, details, window, address, .. }, hardware) =
            (asker.question, &self.hardware);
        let connect = |pair: &QueuePair| {
            pair.connect(hardware, &details).map(|()| (pair.details, Key::zeroed()))
        };
        let mut stream = None;
        let answer = asker.question.check_version().and_then(|()| match subject {
            setup::OPEN_STREAM => {
                connect(&lock(&stream.insert(Stream::new(self, &self.requests)?).end.queue).pair)
            }
            setup::OPEN_PATH => {
                // This end posts nothing and is sent nothing, so any queues will do.
                let (least, inbox) =
                    (Capacity { requests: 1, spans: 1, inline: 0 }, &self.requests);
                let rights = Rights::remote(self.has_atomics());
                connect(asker.path.insert(QueuePair::new(
                    hardware,
                    &inbox.completions,
                    inbox,
                    least,
                    rights,
                )?))
            }
            setup::FIND_KEY => Ok((Details::zeroed(), exposure::key(self, window, address))),
            _ => Err(Error::new(ErrorClass::Other, "the question is not one that it knows")),
        });
        setup::answer(&asker.socket, answer.clone())?;
        answer.map(|_| stream)
    }
}
