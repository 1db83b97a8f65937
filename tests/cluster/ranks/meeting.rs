//! Ranks that meet through files: no network can part them, and no launcher ends them.

use std::cell::Cell;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;
use std::{env, thread};

use farside::Job;
use farside::raw::Communicator;

/// One rank's view of a directory that all ranks share.
pub struct Meeting {
    directory: PathBuf,
    rank: usize,
    size: usize,
    round: Cell<u32>,
}

impl Meeting {
    /// The meeting that `MEETING`, `RANK` and `RANKS` describe.
    pub fn from_environment() -> Option<Self> {
        let number = |name| env::var(name).ok()?.parse().ok();
        let (rank, size) = (number("RANK")?, number("RANKS")?);
        Some(Self { directory: env::var_os("MEETING")?.into(), rank, size, round: Cell::new(0) })
    }

    /// The job of the ranks that meet.
    pub fn job(&self) -> farside::Result<Job> {
        // SAFETY: the ranks run one program, and each round has a file of its own.
        unsafe { Job::over(self) }
    }

    /// Whether somebody has made the file `name`.
    pub fn has(&self, name: &str) -> bool {
        self.directory.join(name).exists()
    }

    /// Sleeps until somebody makes the file `name`.
    pub fn wait_for(&self, name: &str) {
        while !self.has(name) {
            self.nap();
        }
    }

    /// Writes the file `name.RANK`.
    pub fn say(&self, name: &str, text: &str) {
        let path = self.directory.join(format!("{name}.{}", self.rank));
        fs::write(path, text).expect("the meeting's directory is writable");
    }

    /// Waits for every rank.
    pub fn barrier(&self) -> io::Result<()> {
        self.exchange(&[], &mut [])
    }

    /// The whole job looks at most 4,000 times a second.
    fn nap(&self) {
        thread::sleep(Duration::from_micros(250) * self.size.max(40) as u32);
    }

    /// Each rank appends its number and its part in one write, and reads the file when it is full.
    fn exchange(&self, mine: &[u8], all: &mut [u8]) -> io::Result<()> {
        let path =
            self.directory.join(format!("round.{}", self.round.replace(self.round.get() + 1)));
        let record = [&self.rank.to_le_bytes(), mine].concat();
        let mut file = OpenOptions::new().create(true).append(true).open(&path)?;
        file.write_all(&record)?;
        while file.metadata()?.len() < (record.len() * self.size) as u64 {
            self.nap();
        }
        for record in fs::read(path)?.chunks(record.len()) {
            let (rank, part) = record.split_first_chunk().expect("a record has a number");
            all[usize::from_le_bytes(*rank) * mine.len()..][..mine.len()].copy_from_slice(part);
        }
        Ok(())
    }
}

impl Communicator for Meeting {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> farside::Result<()> {
        self.exchange(mine, all).map_err(|cause| farside::Error::system("meet the others", cause))
    }
}
