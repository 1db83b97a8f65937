//! Waiting for something that any rank may bring about.

use farside_core::collective::rounds;
use farside_shm::wait;

use super::Team;
use crate::raw::Result;

impl Team {
    /// Waits until `done`, which looks at this rank's memory, unless the team fails or `watch` does.
    #[inline(always)]
    pub(crate) fn listen(
        &self,
        done: impl FnMut() -> bool,
        watch: impl Fn() -> Result<()>,
    ) -> Result<()> {
        wait::listen(done, || {
            self.group.look_for_dead();
            watch().and(self.check())?;
            // Word of a failure anywhere reaches one of these.
            self.watch(rounds(self.rank, self.size).map(|round| round.to), false)
        })
    }
}
