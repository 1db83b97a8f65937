//! How ranks that share no memory synchronize: the schedule of their signals, and word of a failure.

use core::fmt;

/// What a signal is for. Signals with one tag from one rank arrive in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tag {
    /// From a target: its window is exposed.
    Post,
    /// From an origin: it has issued its last operation of a start epoch.
    Complete,
    /// A round of a fence.
    Fence,
    /// A round of a fence that must never release ranks at one of the other kind.
    InnerFence,
    /// A round of the barrier that frees a window.
    Leave,
    /// A round of an all-reduce or an all-gather.
    Exchange,
    /// Word that the window has failed, which each rank passes on.
    Failure,
}

impl Tag {
    pub(crate) const ALL: [Self; 7] = [
        Self::Post,
        Self::Complete,
        Self::Fence,
        Self::InnerFence,
        Self::Leave,
        Self::Exchange,
        Self::Failure,
    ];
}

/// One step of a dissemination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round {
    /// Whom to signal.
    pub to: usize,
    /// Whose signal to wait for then.
    pub from: usize,
    /// For an all-gather: how many records to send, counting upward from this rank's own. As many
    /// arrive, and follow those held so far.
    pub records: usize,
}

/// The rounds after which `rank` has heard, directly or not, from all `ranks`. That is a barrier,
/// and with a payload an all-gather, or an all-reduce by any rule that a repeat does not change.
///
/// ```
/// use farside_core::collective::rounds;
///
/// let heard: Vec<_> = rounds(1, 5).map(|round| (round.from, round.records)).collect();
/// assert_eq!(heard, [(2, 1), (3, 2), (0, 1)]);
/// assert_eq!(rounds(0, 1 << 20).count(), 20);
/// ```
pub fn rounds(rank: usize, ranks: usize) -> impl Iterator<Item = Round> + Clone {
    let distances = (0..usize::BITS).map(|step| 1 << step).take_while(move |&d| d < ranks);
    distances.map(move |distance: usize| Round {
        to: (rank + (ranks - distance)) % ranks,
        from: (rank + distance) % ranks,
        records: distance.min(ranks - distance),
    })
}

/// What became of a rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Its process has ended.
    Died = 1,
    /// It gave the window up, or began to free it, while others waited for it.
    Left,
    /// Its machine no longer answers.
    Lost,
}

/// Why a window has failed for all its ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The rank, in the window.
    pub rank: usize,
    /// What became of it.
    pub fate: Fate,
}

impl Failure {
    /// The failure as one word, whose low two bits are never 0.
    pub const fn encode(self) -> u64 {
        (self.rank as u64) << 2 | self.fate as u64
    }

    /// The failure in an [encoded](Self::encode) word, if it holds one.
    #[inline]
    pub const fn decode(word: u64) -> Option<Self> {
        let fate = match word & 3 {
            0 => return None,
            1 => Fate::Died,
            2 => Fate::Left,
            _ => Fate::Lost,
        };
        Some(Self { rank: (word >> 2) as usize, fate })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.fate {
            Fate::Died => "has died",
            Fate::Left => "has left while others still needed it",
            Fate::Lost => "cannot be reached",
        };
        write!(f, "rank {} {what}", self.rank)
    }
}

/// What a rank says of a window when it is probed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    /// It knows of nothing wrong.
    Well,
    /// It will synchronize no more, and every signal that it sent has arrived.
    Leaving,
    /// The window has failed.
    Failed(Failure),
}

impl Health {
    const LEAVING: u64 = 4;

    pub(crate) const fn encode(self) -> u64 {
        match self {
            Self::Well => 0,
            Self::Leaving => Self::LEAVING,
            Self::Failed(failure) => failure.encode(),
        }
    }

    pub(crate) const fn decode(word: u64) -> Self {
        match Failure::decode(word) {
            Some(failure) => Self::Failed(failure),
            None if word == Self::LEAVING => Self::Leaving,
            None => Self::Well,
        }
    }
}
