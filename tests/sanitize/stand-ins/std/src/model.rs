//! One execution of a model: its processes, their threads, and the memory that they share.
//!
//! A model first sets its ranks up, one after another and on real memory, and then has them
//! [`race`]. Nothing is dropped at the end: as when processes exit, it all just goes.

use std::alloc::Layout;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::os::fd::IntoRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use loom::sync::atomic::AtomicU64;
use loom::thread::JoinHandle;

use crate::word::{Memory, Word};

/// The most atomics and cells that a race may reach. loom must know them all before it begins.
const WORDS: usize = 96;
const CELLS: usize = 24;
/// More than an execution opens.
const DESCRIPTORS: i32 = 24;
/// In words. An unoptimized lane is copied from frame to frame.
const STACK: usize = 1 << 18;
/// A thread that has napped this often waits for something that will never happen.
const NAPS: u32 = 40;
/// loom also tries the orders in which two threads that nap take turns for ever, and the one that they
/// wait for has none. After so many naps, the rest of an execution is scheduled fairly.
const UNFAIR_NAPS: u32 = 8;

/// A byte's name in all processes: its file's inode and its offset, or else 0 and its address.
type Place = (u64, usize);

#[derive(Default)]
pub(crate) struct Thread {
    process: usize,
    pub(crate) memory: Memory,
    clock: u32,
    naps: u32,
    /// The word that it sleeps on, and how to wake it.
    asleep: Option<(usize, loom::thread::Thread)>,
}

#[derive(Default)]
pub(crate) struct World {
    threads: Vec<Thread>,
    current: usize,
    racing: bool,
    pruned: bool,
    helpers: Vec<JoinHandle<()>>,
    /// Each process's copy of each static that it has used, by the original's address.
    statics: BTreeMap<(usize, usize), (*mut u8, Layout)>,
    mappings: Vec<(Range<usize>, Place)>,
    twins: Vec<AtomicU64>,
    words: BTreeMap<Place, Word>,
    spare_cells: Vec<loom::cell::UnsafeCell<()>>,
    cells: BTreeMap<Place, loom::cell::UnsafeCell<()>>,
    watched: Vec<(Place, usize)>,
}

thread_local! {
    // All of loom's threads take turns on one of the system's.
    static WORLD: RefCell<World> = RefCell::default();
}

pub(crate) fn with<T>(look: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(look)
}

/// Makes a call during which loom may run other threads.
pub(crate) fn switching<T>(call: impl FnOnce() -> T) -> T {
    let this = with(|world| world.current);
    let value = call();
    with(|world| world.current = this);
    value
}

impl World {
    pub(crate) fn thread(&mut self) -> &mut Thread {
        &mut self.threads[self.current]
    }

    pub(crate) fn is_racing(&self) -> bool {
        self.racing
    }

    fn place(&self, address: usize) -> Place {
        let mapping = self.mappings.iter().find(|(range, _)| range.contains(&address));
        mapping.map_or((0, address), |(range, (inode, at))| (*inode, at + address - range.start))
    }

    pub(crate) fn word(&mut self, address: usize, holds: impl FnOnce() -> u64) -> Option<Word> {
        let (place, process) = (self.place(address), self.thread().process);
        let alone = self.threads.iter().filter(|thread| thread.process == process).count() == 1;
        if self.twins.is_empty() || (place.0 == 0 && alone) {
            return None;
        }
        let index = self.words.len() + 1;
        let twin = self.twin(index);
        Some(*self.words.entry(place).or_insert_with(|| Word { index, twin, initial: holds() }))
    }

    fn twin(&self, index: usize) -> &'static AtomicU64 {
        let twin = self.twins.get(index).expect("the race reaches fewer than WORDS words");
        // SAFETY: the twins stay where they are until the execution ends.
        unsafe { &*std::ptr::from_ref(twin) }
    }

    /// The word that a step must also reach, so that loom tries it before and after all that do.
    pub(crate) fn common_word(&self, is_fence: bool) -> Option<&'static AtomicU64> {
        (is_fence || !self.pruned).then(|| self.twin(0))
    }

    fn access(&mut self, place: Place, write: bool) {
        let spare = || self.spare_cells.pop().expect("the race reaches at most CELLS cells");
        match self.cells.entry(place).or_insert_with(spare) {
            cell if write => cell.with_mut(|_| ()),
            cell => cell.with(|_| ()),
        }
    }
}

/// Runs `model` in every order that has at most `preemptions`, and returns how many there were.
///
/// If the search is `pruned`, loom leaves out the orders that it takes for the same as another. It
/// remembers only a word's last access, so it may be wrong about that.
pub fn check(preemptions: usize, pruned: bool, model: fn()) -> usize {
    static EXECUTIONS: AtomicUsize = AtomicUsize::new(0);
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(preemptions), 10_000);
    builder.check(move || {
        EXECUTIONS.fetch_add(1, Relaxed);
        let first_free = std::fs::File::open("/dev/null").expect("a descriptor").into_raw_fd();
        with(|world| world.pruned = pruned);
        start(0, model).join().expect("a panic ends the process");
        let world = WORLD.take();
        // SAFETY: the execution made all of these, and nothing of it runs or is dropped any more.
        unsafe {
            world.statics.values().for_each(|&(copy, layout)| std::alloc::dealloc(copy, layout));
            world.mappings.iter().for_each(|(at, _)| _ = libc::munmap(at.start as _, at.len()));
            (first_free..first_free + DESCRIPTORS).for_each(|fd| _ = libc::close(fd));
        }
    });
    EXECUTIONS.swap(0, Relaxed)
}

fn start(process: usize, work: impl FnOnce() + 'static) -> JoinHandle<()> {
    struct Anywhere<F>(F);
    // SAFETY: it stays on this thread of the system's.
    unsafe impl<F> Send for Anywhere<F> {}

    let (work, index) = (Anywhere(work), with(|world| world.threads.len()));
    with(|world| world.threads.push(Thread { process, ..Thread::default() }));
    let body = move || {
        let work = work;
        with(|world| world.current = index);
        work.0();
    };
    loom::thread::Builder::new().stack_size(STACK).spawn(body).expect("loom's spawn cannot fail")
}

/// Has `process` do `work` while nothing else runs.
pub fn within<T>(process: usize, work: impl FnOnce() -> T) -> T {
    let before = with(|world| std::mem::replace(&mut world.thread().process, process));
    let value = work();
    with(|world| world.thread().process = before);
    value
}

/// Runs a thread for each piece of work, in the process that goes with it, and waits for them all.
pub fn race(threads: &[(usize, &dyn Fn())]) {
    with(|world| {
        world.twins.resize_with(WORDS, Default::default);
        world.spare_cells.resize_with(CELLS, Default::default);
        world.racing = true;
    });
    let (&(process, first), rest) = threads.split_first().expect("a thread");
    let others = rest.iter().map(|&(process, work)| {
        // SAFETY: the thread is joined below.
        start(process, unsafe { std::mem::transmute::<&dyn Fn(), &'static dyn Fn()>(work) })
    });
    let join = |thread: JoinHandle<()>| switching(|| thread.join()).expect("no panic");
    within(process, || {
        let others: Vec<_> = others.collect();
        first();
        others.into_iter().for_each(join);
    });
    with(|world| world.racing = false);
    wake(None);
    with(|world| std::mem::take(&mut world.helpers)).into_iter().for_each(join);
}

/// Starts a thread that runs for ever. It is unwound from its first sleep after the race.
pub(crate) fn spawn_helper(work: impl FnOnce() + 'static) {
    let process = with(|world| world.thread().process);
    let helper = start(process, || drop(catch_unwind(AssertUnwindSafe(work))));
    with(|world| world.helpers.push(helper));
}

pub(crate) fn sleep_on(word: usize) {
    if with(|world| world.racing) {
        with(|world| world.thread().asleep = Some((word, loom::thread::current())));
        switching(loom::thread::park);
        with(|world| world.thread().memory.move_on());
    }
    if !with(|world| world.racing) {
        resume_unwind(Box::new(()));
    }
}

/// Wakes the threads that sleep on `word`, or on any, and counts them.
pub(crate) fn wake(word: Option<usize>) -> usize {
    with(|world| {
        let sleepers = world.threads.iter_mut().filter_map(|thread| {
            thread.asleep.take_if(|(on, _)| word.is_none_or(|word| word == *on))
        });
        sleepers.map(|(_, thread)| thread.unpark()).count()
    })
}

/// Lets the other threads run, as a thread must that waits for one of them.
pub fn nap() {
    let naps = with(|world| {
        let thread = world.thread();
        thread.naps += 1;
        thread.memory.move_on();
        thread.naps
    });
    assert!(naps < NAPS, "deadlock: a thread polls for ever");
    if naps == UNFAIR_NAPS {
        loom::skip_branch();
    }
    switching(loom::thread::yield_now);
}

/// How often this thread has looked at the clock.
pub(crate) fn tick() -> u32 {
    with(|world| {
        world.thread().clock += 1;
        world.thread().clock
    })
}

/// This process's copy of `value` if that is a static, and otherwise `value`.
pub(crate) fn own<T>(value: &T) -> &T {
    unsafe extern "C" {
        static __executable_start: u8;
        static _end: u8;
    }
    let address = std::ptr::from_ref(value).addr();
    if !((&raw const __executable_start).addr()..(&raw const _end).addr()).contains(&address) {
        return value;
    }
    with(|world| {
        let (key, layout) = ((world.thread().process, address), Layout::new::<T>());
        // SAFETY: only copies are ever used, so the original is still a constant, which can be
        // copied. Every type that comes here has a size, and the copy lasts as long as its process.
        unsafe {
            let copy = || {
                let copy = std::alloc::alloc(layout);
                copy.cast::<T>().copy_from_nonoverlapping(value, 1);
                (copy, layout)
            };
            &*world.statics.entry(key).or_insert_with(copy).0.cast()
        }
    })
}

/// Notes that `addresses` show the file `inode` from `offset`.
pub fn mapped(addresses: Range<usize>, inode: u64, offset: u64) {
    with(|world| world.mappings.push((addresses, (inode, offset as usize))));
}

/// Has loom check that the accesses to `len` bytes at `address`, through any mapping, are ordered.
pub fn watch(address: usize, len: usize) {
    with(|world| world.watched.push((world.place(address), len)));
}

/// Counts as an access to whatever is [watched](watch) among `len` bytes at `address`.
pub fn touch(address: usize, len: usize, write: bool) {
    with(|world| {
        let (inode, start) = world.place(address);
        for ((file, at), size) in world.watched.clone() {
            if world.racing && file == inode && at < start + len && start < at + size {
                world.access((file, at), write);
            }
        }
    });
}

/// Counts as an access to the cell at `address`.
pub(crate) fn access(address: usize, write: bool) {
    with(|world| world.racing.then(|| world.access(world.place(address), write)));
}
