//! Weakens the orderings of one function, to show that a model notices.

use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release, SeqCst};

use crate::word::Site;

/// The accesses that have an ordering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Load,
    Store,
    /// A read-modify-write.
    Update,
    Fence,
}

/// Makes each `access` in a `function` of a `file` relaxed, or with `AcqRel` only takes SeqCst away.
#[derive(Clone, Copy, Debug)]
pub struct Weakening {
    /// From the repository's root.
    pub file: &'static str,
    pub function: &'static str,
    pub access: Access,
    pub to: Ordering,
}

static CHOSEN: OnceLock<(Weakening, Vec<Range<u32>>)> = OnceLock::new();

impl Weakening {
    /// Holds for the rest of this process. The source is read to find the function's lines.
    pub fn apply(self) {
        let path = format!("{}/../../../../{}", env!("CARGO_MANIFEST_DIR"), self.file);
        let source = std::fs::read_to_string(path).expect("the file exists");
        let lines = || (1..).zip(source.lines());
        let heads = ['(', '<'].map(|opening| format!("fn {}{opening}", self.function));
        let starts = lines().filter(|(_, line)| heads.iter().any(|head| line.contains(head)));
        let bodies = starts.filter_map(|(first, line)| {
            let close = format!("{}}}", &line[..line.len() - line.trim_start().len()]);
            Some(first..lines().find(|&(number, line)| number > first && line == close)?.0)
        });
        let bodies: Vec<_> = bodies.collect();
        assert!(!bodies.is_empty(), "{} has no function {}", self.file, self.function);
        CHOSEN.set((self, bodies)).expect("one weakening in a process");
    }
}

/// The ordering of an access for which the source says `order`.
pub(crate) fn order_at(site: Site, access: Access, order: Ordering) -> Ordering {
    let chosen = CHOSEN.get().filter(|(weakening, bodies)| {
        weakening.access == access
            && bodies.iter().any(|body| body.contains(&site.line()))
            && site.file().ends_with(weakening.file)
    });
    match (chosen.map(|(weakening, _)| weakening.to), order, access) {
        (Some(Relaxed), ..) => Relaxed,
        (Some(AcqRel), SeqCst, Access::Load) => Acquire,
        (Some(AcqRel), SeqCst, Access::Store) => Release,
        (Some(AcqRel), SeqCst, _) => AcqRel,
        _ => order,
    }
}
