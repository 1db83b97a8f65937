//! A window's name, group and hints, and the parts of it that are mapped here.

use std::ffi::c_int;

use super::Win;
use crate::error::{Failure, Result};
use crate::export::{Large, Out, Text, TextOut};
use crate::handle::{HandlePlace, RawHandle};
use crate::host::Class;
use crate::host::functions::{self as mpi, result_of};
use crate::info;

/// Answers a shared query but for the displacement unit, which it returns.
fn shared_query(win: &Win, rank: c_int, size: Out<i64>, base: Out<*mut u8>) -> Result<usize> {
    let part = win.shared_query((!win.is_null_rank(rank)).then_some(rank as usize))?;
    size.set(part.size as i64)?;
    base.set(part.base)?;
    Ok(part.unit)
}

export_for_window!(
    /// Names the window. MPI drops trailing spaces, and whatever would not fit in an answer.
    fn Win_set_name(win: &'static Win, name: Text) -> Result<()> {
        let name = name.get().ok_or_else(|| Failure::new(Class::Arg, "the name is null"))?;
        let name = &name.to_bytes()[..name.count_bytes().min(win.host.max_object_name - 1)];
        win.set_name(String::from_utf8_lossy(name).trim_end_matches(' '));
        Ok(())
    }

    /// The window's name, which is empty at first.
    fn Win_get_name(win: &'static Win, name: TextOut, length: Out<c_int>) -> Result<()> {
        if name.is_null() {
            return Err(Failure::null_result());
        }
        // SAFETY: by MPI's contract the array has this size.
        length.set(unsafe { name.set(win.name().as_bytes(), win.host.max_object_name) })
    }

    /// A new group of the window's ranks.
    fn Win_get_group(win: &'static Win, group: HandlePlace) -> Result<()> {
        group.require()?;
        let all = [0, win.ranks() as c_int - 1, 1];
        let copy = result_of(|copy| mpi::Group_range_incl(win.group, 1, &all, copy))?;
        win.host.width.write(group, copy);
        Ok(())
    }

    /// Changes hints, together with the other ranks.
    fn Win_set_info(win: &'static Win, info: RawHandle) -> Result<()> {
        // A rank that cannot read its info still takes part.
        let (pairs, mut hints) = (info::read(info), win.hints());
        let wanted = pairs.iter().flatten().map(|(key, value)| (key.as_str(), value.as_str()));
        let wanted: Vec<_> = wanted
            .filter(|&(key, value)| info::must_be_readable(key) || hints.set(key, value).is_ok())
            .collect();
        win.set_hints(wanted)?;
        pairs.map(drop)
    }

    /// A new info object with every hint in force.
    fn Win_get_info(win: &'static Win, info: HandlePlace) -> Result<()> {
        info.require()?;
        win.host.width.write(info, info::create(win.hints().iter())?);
        Ok(())
    }

    /// Where a rank's part is mapped in this process.
    fn Win_shared_query(
        win: &'static Win,
        rank: c_int,
        size: Out<i64>,
        unit: Out<c_int>,
        base: Out<*mut u8>,
    ) -> Result<()> {
        let found = shared_query(win, rank, size, base)?;
        unit.set(c_int::try_from(found).map_err(|_| {
            Failure::new(Class::Disp, format_args!("the unit {found} needs MPI_Win_shared_query_c"))
        })?)
    }

    /// The same, for a unit of any size.
    fn Win_shared_query_c(
        win: &'static Win,
        rank: c_int,
        size: Out<i64>,
        unit: Out<Large>,
        base: Out<*mut u8>,
    ) -> Result<()> {
        unit.set(Large(shared_query(win, rank, size, base)? as i64))
    }
);
