//! farside's counters and timers as `MPI_T` performance variables.
//!
//! They take the first indices and the host's follow, because the host may add more at any time.
//! Sessions are the host's; a handle of farside's is an odd number, which none of the host's is.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{LazyLock, Mutex};

use farside::stats::{self, Kind, Variable};

use crate::export::{Out, Text, TextOut};
use crate::handle::{HandlePlace, RawHandle};
use crate::host::functions::{self as mpi, result_of};
use crate::host::{Class, host};
use crate::threads::lock;
use crate::window;

static VARIABLES: LazyLock<Vec<Variable>> = LazyLock::new(|| stats::variables().collect());

const PREFIX: &str = "farside_";

fn count() -> c_int {
    VARIABLES.len() as c_int
}

/// Where an index leads.
enum Owner {
    Farside(&'static Variable),
    /// To the host's variable with this index.
    Host(c_int),
    /// Nowhere. MPICH must not be asked: it can crash on the index after its last.
    Nobody,
}

fn owner(index: c_int) -> Owner {
    let hosts = || count()..count() + result_of(mpi::T_pvar_get_num).unwrap_or(0);
    match VARIABLES.get(index as usize) {
        Some(variable) => Owner::Farside(variable),
        None if hosts().contains(&index) => Owner::Host(index - count()),
        None => Owner::Nobody,
    }
}

fn class_of(variable: &Variable) -> c_int {
    match variable.kind() {
        Kind::Counter => host().t_pvar_class_counter,
        Kind::Timer => host().t_pvar_class_timer,
        Kind::HighWater => host().t_pvar_class_highwatermark,
    }
}

/// A high-water mark belongs to the process: it cannot be stopped, reset or written.
fn is_mark(variable: &Variable) -> bool {
    matches!(variable.kind(), Kind::HighWater)
}

/// Runs `answer` if the tool interface is initialized, and returns the code for the outcome.
fn serve(answer: impl FnOnce() -> Result<(), Class>) -> c_int {
    match result_of(mpi::T_pvar_get_num) {
        Ok(_) => answer().map_or_else(|class| host().class(class), |()| 0),
        Err(failure) => failure.into_code("T_pvar_get_num"),
    }
}

/// Returns a string by `MPI_T`'s convention: `length` gives the room, and gets the room needed.
fn give_text(text: &str, place: TextOut, length: Out<c_int>) {
    let stored = match length.get() {
        // SAFETY: by MPI's contract the array has this size.
        Some(room @ 1..) if !place.is_null() => unsafe {
            place.set(text.as_bytes(), room as usize)
        },
        _ => text.len() as c_int,
    };
    length.offer(stored + 1);
}

/// What one handle has seen of one variable.
struct Meter {
    session: usize,
    variable: &'static Variable,
    /// The sum over the spans that have ended.
    total: u64,
    /// The variable's value when the current span began.
    started: Option<u64>,
}

static METERS: Mutex<BTreeMap<usize, Meter>> = Mutex::new(BTreeMap::new());

impl Meter {
    fn value(&self) -> u64 {
        let running = self.started.map_or(0, |start| self.variable.read().wrapping_sub(start));
        self.total.wrapping_add(running)
    }

    fn changeable(&self, refusal: Class) -> Result<(), Class> {
        if is_mark(self.variable) { Err(refusal) } else { Ok(()) }
    }

    fn start(&mut self) -> Result<(), Class> {
        self.changeable(Class::ToolNoStartStop)?;
        self.started.get_or_insert(self.variable.read());
        Ok(())
    }

    fn stop(&mut self) -> Result<(), Class> {
        self.changeable(Class::ToolNoStartStop)?;
        (self.total, self.started) = (self.value(), None);
        Ok(())
    }

    /// Sets the value, and returns the old one without losing a count in between.
    fn replace(&mut self, total: u64) -> Result<u64, Class> {
        self.changeable(Class::ToolNoWrite)?;
        let now = self.variable.read();
        let running = self
            .started
            .as_mut()
            .map_or(0, |start| now.wrapping_sub(std::mem::replace(start, now)));
        Ok(std::mem::replace(&mut self.total, total).wrapping_add(running))
    }

    fn is_timer(&self) -> bool {
        matches!(self.variable.kind(), Kind::Timer)
    }

    /// Stores a value as the variable's datatype. A timer's is a double, in seconds.
    fn give(&self, value: u64, buffer: Out<u64>) -> Result<(), Class> {
        let bits = if self.is_timer() { (value as f64 / 1e9).to_bits() } else { value };
        buffer.set(bits).map_err(|_| Class::ToolInvalid)
    }

    fn take(&self, buffer: Out<u64>) -> Result<u64, Class> {
        let bits = buffer.get().ok_or(Class::ToolInvalid)?;
        Ok(if self.is_timer() { (f64::from_bits(bits) * 1e9) as u64 } else { bits })
    }
}

/// Applies `action` to the meter that has `handle`. Returns `None` if the handle is the host's.
fn with_meter(
    session: usize,
    handle: usize,
    action: impl FnOnce(&mut Meter) -> Result<(), Class>,
) -> Option<c_int> {
    (handle % 2 == 1 && handle != host().t_pvar_all_handles).then(|| {
        serve(|| {
            let mut meters = lock(&METERS);
            let meter = meters.get_mut(&handle).filter(|meter| meter.session == session);
            action(meter.ok_or(Class::ToolInvalidHandle)?)
        })
    })
}

/// The same, but `MPI_T_PVAR_ALL_HANDLES` means each meter of the session that allows `action`.
fn with_meters(
    session: usize,
    handle: usize,
    action: fn(&mut Meter) -> Result<(), Class>,
) -> Option<c_int> {
    if handle == host().t_pvar_all_handles {
        for meter in lock(&METERS).values_mut().filter(|meter| meter.session == session) {
            let _ = action(meter);
        }
    }
    with_meter(session, handle, action)
}

/// Whether the host's variable would be bound to a window of farside's, which it cannot see into.
fn binds_our_window(index: c_int, object: HandlePlace) -> bool {
    let mut bind = 0;
    // SAFETY: every other result may be declined with a null pointer.
    let found = unsafe {
        mpi::T_pvar_get_info(index, 0, &mut 0, 0, 0, 0, 0, 0, &mut 0, &mut bind, 0, 0, 0)
    };
    found.is_ok()
        && bind == host().t_bind_mpi_win
        && host().width.read(object).is_some_and(|win| window::is_ours(RawHandle::from(win)))
}

export!(
    /// Starts the host's tool interface, and farside's counting.
    fn T_init_thread(required: c_int, provided: Out<c_int>) -> c_int {
        stats::enable(false);
        forward!(T_init_thread(required, provided))
    }

    /// The number of variables.
    fn T_pvar_get_num(number: Out<c_int>) -> c_int {
        let code = forward!(T_pvar_get_num(number));
        if let (0, Some(hosts)) = (code, number.get()) {
            number.offer(count() + hosts);
        }
        code
    }

    /// The index of the variable with a name and class.
    fn T_pvar_get_index(name: Text, class: c_int, index: Out<c_int>) -> c_int {
        if let Some(name) = name.get().and_then(|name| name.to_str().ok()?.strip_prefix(PREFIX)) {
            return serve(|| {
                let is_wanted =
                    |variable: &Variable| variable.name() == name && class_of(variable) == class;
                let found = VARIABLES.iter().position(is_wanted).ok_or(Class::ToolInvalidName)?;
                index.set(found as c_int).map_err(|_| Class::ToolInvalid)
            });
        }
        let code = forward!(T_pvar_get_index(name, class, index));
        if let (0, Some(hosts)) = (code, index.get()) {
            index.offer(count() + hosts);
        }
        code
    }

    /// Describes a variable.
    fn T_pvar_get_info(
        index: c_int,
        name: TextOut,
        name_length: Out<c_int>,
        verbosity: Out<c_int>,
        class: Out<c_int>,
        datatype: HandlePlace,
        enumeration: Out<usize>,
        text: TextOut,
        text_length: Out<c_int>,
        bind: Out<c_int>,
        read_only: Out<c_int>,
        continuous: Out<c_int>,
        atomic: Out<c_int>,
    ) -> c_int {
        let (host, variable) = match owner(index) {
            Owner::Farside(variable) => (host(), variable),
            Owner::Nobody => return serve(|| Err(Class::ToolInvalidIndex)),
            Owner::Host(index) => {
                return forward!(T_pvar_get_info(
                    index,
                    name,
                    name_length,
                    verbosity,
                    class,
                    datatype,
                    enumeration,
                    text,
                    text_length,
                    bind,
                    read_only,
                    continuous,
                    atomic
                ));
            }
        };
        serve(|| {
            give_text(&format!("{PREFIX}{}", variable.name()), name, name_length);
            // The counters hold nanoseconds, and `Meter::give` converts them.
            give_text(&variable.description().replace("nanoseconds", "seconds"), text, text_length);
            verbosity.offer(host.t_verbosity_user_basic);
            class.offer(class_of(variable));
            let is_timer = matches!(variable.kind(), Kind::Timer);
            host.width
                .write(datatype, if is_timer { host.double } else { host.unsigned_long_long });
            enumeration.offer(0);
            bind.offer(host.t_bind_no_object);
            read_only.offer(is_mark(variable).into());
            continuous.offer(is_mark(variable).into());
            atomic.offer((!is_mark(variable)).into());
            Ok(())
        })
    }

    /// The indices of the variables in one of the host's categories.
    fn T_category_get_pvars(category: c_int, length: c_int, indices: *mut c_int) -> c_int {
        // The host may fill fewer than `length`, and does not say how many.
        let mut found = vec![-1; if indices.is_null() { 0 } else { length.max(0) as usize }];
        let buffer = if indices.is_null() { indices } else { found.as_mut_ptr() };
        let code = forward!(T_category_get_pvars(category, length, buffer));
        for (i, index) in found.into_iter().enumerate().filter(|&(_, index)| index >= 0) {
            // SAFETY: by MPI's contract the array has `length` elements.
            unsafe { indices.add(i).write(count() + index) };
        }
        code
    }

    /// Makes a handle for a variable. One for a timer turns the timers on.
    fn T_pvar_handle_alloc(
        session: usize,
        index: c_int,
        object: HandlePlace,
        handle: Out<usize>,
        elements: Out<c_int>,
    ) -> c_int {
        match owner(index) {
            Owner::Nobody => serve(|| Err(Class::ToolInvalidIndex)),
            Owner::Farside(variable) => serve(|| {
                if session == 0 {
                    return Err(Class::ToolInvalidSession);
                }
                let meter =
                    Meter { session, variable, total: 0, started: is_mark(variable).then_some(0) };
                if meter.is_timer() {
                    stats::enable(true);
                }
                let mut meters = lock(&METERS);
                // The standard ABI gives 1 to `MPI_T_PVAR_ALL_HANDLES`.
                let number = meters.last_key_value().map_or(1, |(&last, _)| last) + 2;
                elements.set(1).and(handle.set(number)).map_err(|_| Class::ToolInvalid)?;
                meters.insert(number, meter);
                Ok(())
            }),
            Owner::Host(index) if binds_our_window(index, object) => {
                host().class(Class::ToolInvalid)
            }
            Owner::Host(index) => {
                forward!(T_pvar_handle_alloc(session, index, object, handle, elements))
            }
        }
    }

    /// Frees a handle.
    fn T_pvar_handle_free(session: usize, handle: Out<usize>) -> c_int {
        let number = handle.get().unwrap_or(0);
        match with_meter(session, number, |_| Ok(())) {
            Some(0) => {
                lock(&METERS).remove(&number);
                handle.offer(0);
                0
            }
            Some(code) => code,
            None => forward!(T_pvar_handle_free(session, handle)),
        }
    }

    /// Frees a session with its handles.
    fn T_pvar_session_free(session: Out<usize>) -> c_int {
        lock(&METERS).retain(|_, meter| Some(meter.session) != session.get());
        forward!(T_pvar_session_free(session))
    }

    /// Starts counting.
    fn T_pvar_start(session: usize, handle: usize) -> c_int {
        with_meters(session, handle, Meter::start)
            .unwrap_or_else(|| forward!(T_pvar_start(session, handle)))
    }

    /// Stops counting.
    fn T_pvar_stop(session: usize, handle: usize) -> c_int {
        with_meters(session, handle, Meter::stop)
            .unwrap_or_else(|| forward!(T_pvar_stop(session, handle)))
    }

    /// Sets the count to zero.
    fn T_pvar_reset(session: usize, handle: usize) -> c_int {
        with_meters(session, handle, |meter| meter.replace(0).map(drop))
            .unwrap_or_else(|| forward!(T_pvar_reset(session, handle)))
    }

    /// Reads the count.
    fn T_pvar_read(session: usize, handle: usize, buffer: Out<u64>) -> c_int {
        with_meter(session, handle, |meter| meter.give(meter.value(), buffer))
            .unwrap_or_else(|| forward!(T_pvar_read(session, handle, buffer)))
    }

    /// Reads the count and sets it to zero, in one step.
    fn T_pvar_readreset(session: usize, handle: usize, buffer: Out<u64>) -> c_int {
        with_meter(session, handle, |meter| {
            meter.replace(0).and_then(|old| meter.give(old, buffer))
        })
        .unwrap_or_else(|| forward!(T_pvar_readreset(session, handle, buffer)))
    }

    /// Sets the count.
    fn T_pvar_write(session: usize, handle: usize, buffer: Out<u64>) -> c_int {
        with_meter(session, handle, |meter| meter.replace(meter.take(buffer)?).map(drop))
            .unwrap_or_else(|| forward!(T_pvar_write(session, handle, buffer)))
    }
);
