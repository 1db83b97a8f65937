//! The ways in which ranks wait for one of them, the victim, while the suite strikes it.
//!
//! Each rank writes its process id to the file `ready` when it is in place. The suite makes the
//! file `struck` after the fault, and `over` if it repairs the fault, which lets the victim go on.
//! A call that fails has its error written to the file `error` at once.

use std::time::Duration;
use std::{process, thread};

use farside::LockKind::{Exclusive, Shared};
use farside::{Job, Op, Result, Window};

use crate::meeting::Meeting;

const VICTIM: usize = 6;
/// Elements enough to fill every buffer between two ranks.
const FLOOD: usize = 1 << 21;

pub fn run(way: &str) -> crate::Result {
    let meeting = Meeting::from_environment().ok_or("MEETING, RANK and RANKS must be set")?;
    let job = meeting.job()?;
    let mut window = job.allocate::<u64>(1 + FLOOD)?;
    let scene = Scene { job: &job, meeting: &meeting };
    let way = match way {
        "fence" => Scene::fence,
        "flush" => Scene::flush,
        "flood" => Scene::flood,
        "first" => Scene::first,
        "lock" => Scene::lock,
        "grant" => Scene::grant,
        "start" => Scene::start,
        "post" => Scene::post,
        "barrier" => Scene::barrier,
        "create" => Scene::create,
        _ => return Err(format!("there is no way to wait called {way}").into()),
    };
    let added = way(&scene, &mut window).and_then(|added| job.all_gather(added));
    let added = added.unwrap_or_else(|error| scene.fail(&error));
    let found = job.all_gather(window.local()?[0])?;
    assert_eq!(found.iter().sum::<u64>(), added.iter().sum(), "the sum over all ranks");
    Ok(())
}

/// Each way of waiting returns how much this rank added to anybody's first element.
struct Scene<'a> {
    job: &'a Job,
    meeting: &'a Meeting,
}

impl Scene<'_> {
    fn is_victim(&self) -> bool {
        self.job.rank() == VICTIM
    }

    fn others(&self) -> Vec<usize> {
        (0..self.job.size()).filter(|&rank| rank != VICTIM).collect()
    }

    /// Says that this rank is in place. The victim then holds everybody up.
    fn ready(&self) {
        self.meeting.say("ready", &process::id().to_string());
        if self.is_victim() {
            self.meeting.wait_for("over");
        }
    }

    /// Reports the error. Leaving would tell the others, so this rank stays until it is killed.
    fn fail(&self, error: &farside::Error) -> ! {
        let line = format!("rank {}: {error:?}\n", self.job.rank());
        eprint!("{line}");
        self.meeting.say("error", &format!("{error:?}\n"));
        self.meeting.wait_for("over");
        process::exit(1)
    }

    fn fence(&self, window: &mut Window<u64>) -> Result<u64> {
        let next = (self.job.rank() + 1) % self.job.size();
        window.fence(|epoch| {
            self.ready();
            epoch.accumulate(&[1], Op::Sum, next, 0).map(|()| 1)
        })
    }

    fn flush(&self, window: &mut Window<u64>) -> Result<u64> {
        self.keep_sending(window, &[])
    }

    fn flood(&self, window: &mut Window<u64>) -> Result<u64> {
        self.keep_sending(window, &vec![7; FLOOD])
    }

    fn keep_sending(&self, window: &Window<u64>, ballast: &[u64]) -> Result<u64> {
        let mut added = 0;
        window.lock(Shared, VICTIM, |epoch| {
            self.ready();
            // Stores to the victim's memory wait for nobody, so its neighbour sends none.
            while self.job.rank() / 2 != VICTIM / 2 && !self.meeting.has("over") {
                epoch.put(ballast, VICTIM, 1)?;
                epoch.accumulate(&[1], Op::Sum, VICTIM, 0)?;
                epoch.flush(VICTIM)?;
                added += 1;
                thread::sleep(Duration::from_millis(if ballast.is_empty() { 2 } else { 200 }));
            }
            Ok(added)
        })
    }

    /// The victim is first touched after the fault.
    fn first(&self, window: &mut Window<u64>) -> Result<u64> {
        self.ready();
        self.meeting.wait_for("struck");
        window.lock(Shared, VICTIM, |epoch| epoch.accumulate(&[1], Op::Sum, VICTIM, 0).map(|()| 1))
    }

    /// The victim holds a lock on another host.
    fn lock(&self, window: &mut Window<u64>) -> Result<u64> {
        self.queue_behind_victim(window, 0)
    }

    /// The victim holds its own lock.
    fn grant(&self, window: &mut Window<u64>) -> Result<u64> {
        self.queue_behind_victim(window, VICTIM)
    }

    fn queue_behind_victim(&self, window: &Window<u64>, target: usize) -> Result<u64> {
        if !self.is_victim() {
            self.meeting.wait_for(&format!("ready.{VICTIM}"));
            self.ready();
        }
        window.lock(Exclusive, target, |epoch| {
            let mut count = [0];
            epoch.get(&mut count, target, 0)?;
            if self.is_victim() {
                self.ready();
            }
            assert!(self.meeting.has("over"), "the victim's lock was granted again");
            epoch.put(&[count[0] + 1], target, 0).map(|()| 1)
        })
    }

    /// The others wait for the victim to post.
    fn start(&self, window: &mut Window<u64>) -> Result<u64> {
        self.ready();
        if self.is_victim() {
            return window.post(&self.others()).map(|()| 0);
        }
        window.start(&[VICTIM], |epoch| epoch.accumulate(&[1], Op::Sum, VICTIM, 0).map(|()| 1))
    }

    /// The others have posted, and wait for the victim to complete.
    fn post(&self, window: &mut Window<u64>) -> Result<u64> {
        self.ready();
        if !self.is_victim() {
            return window.post(&[VICTIM]).map(|()| 0);
        }
        let others = self.others();
        window.start(&others, |epoch| {
            others.iter().map(|&rank| epoch.accumulate(&[1], Op::Sum, rank, 0).map(|()| 1)).sum()
        })
    }

    fn barrier(&self, _: &mut Window<u64>) -> Result<u64> {
        self.ready();
        self.job.barrier().map(|()| 0)
    }

    fn create(&self, _: &mut Window<u64>) -> Result<u64> {
        self.ready();
        self.job.allocate::<u8>(1)?.free().map(|_| 0)
    }
}
