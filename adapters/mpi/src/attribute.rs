//! Window attributes and their keyvals.
//!
//! Every keyval is the host's, so that it serves the host's windows too. farside notes its delete
//! callback, and holds back its release while an attribute here still uses it. The copy callback
//! is of no interest: MPI cannot duplicate a window.

use std::ffi::c_int;
use std::sync::Mutex;

use farside::raw::{Flavor, Window};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::error::{Failure, Result};
use crate::export::{Argument, Out};
use crate::handle::Handle;
use crate::host::{Class, functions as mpi, host};
use crate::threads::lock;
use crate::window::Win;

/// The language of a call, which decides what an attribute's value means to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// Values are pointers.
    C,
    /// Values are address-sized integers.
    Fortran,
}

type CDelete =
    unsafe extern "C" fn(win: Handle, keyval: c_int, value: usize, state: usize) -> c_int;

/// A delete callback written in Fortran.
pub type FortranDelete = unsafe extern "C" fn(
    win: &c_int,
    keyval: &c_int,
    value: &usize,
    state: &usize,
    code: &mut c_int,
);

/// What one of MPICH's language bindings supplies to call a delete callback in that language.
pub type Proxy = unsafe extern "C" fn(
    callback: usize,
    win: Handle,
    keyval: c_int,
    is_integer: c_int,
    value: usize,
    state: usize,
) -> c_int;

/// A keyval's delete callback.
#[derive(Clone, Copy)]
pub enum Delete {
    C(CDelete),
    Fortran(FortranDelete),
    Proxied(Proxy, CDelete),
}

struct Keyval {
    delete: Option<Delete>,
    state: usize,
    /// The attributes of farside's windows that have this key.
    uses: usize,
    /// Whether the program has freed it, and the host is yet to be told.
    freed: bool,
}

static KEYVALS: Mutex<FxHashMap<c_int, Keyval>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// Notes a keyval that the host has just made.
pub fn note_keyval(keyval: c_int, delete: Option<Delete>, state: usize) {
    lock(&KEYVALS).insert(keyval, Keyval { delete, state, uses: 0, freed: false });
}

/// Notes that the callback of `keyval`, if that is a window's, must be called through `proxy`.
pub fn note_proxy(keyval: c_int, proxy: Proxy) {
    if let Some(Keyval { delete: Some(delete), .. }) = lock(&KEYVALS).get_mut(&keyval)
        && let Delete::C(callback) = *delete
    {
        *delete = Delete::Proxied(proxy, callback);
    }
}

fn check(keyval: c_int) -> Result<()> {
    if lock(&KEYVALS).contains_key(&keyval) { Ok(()) } else { Err(invalid(keyval)) }
}

fn invalid(keyval: c_int) -> Failure {
    Failure::new(
        Class::Keyval,
        format_args!("{keyval} is not a keyval that the program made for windows"),
    )
}

/// One use of a keyval.
struct Attribute {
    keyval: c_int,
    /// Boxed, because C reads what Fortran stored through a pointer to it.
    value: Box<usize>,
    language: Language,
    delete: Option<Delete>,
    state: usize,
}

impl Attribute {
    fn new(keyval: c_int, value: usize, language: Language) -> Result<Self> {
        let mut keyvals = lock(&KEYVALS);
        let entry = keyvals.get_mut(&keyval).ok_or_else(|| invalid(keyval))?;
        entry.uses += 1;
        Ok(Self {
            keyval,
            value: Box::new(value),
            language,
            delete: entry.delete,
            state: entry.state,
        })
    }

    fn value_in(&self, language: Language) -> usize {
        match (self.language, language) {
            (Language::Fortran, Language::C) => &raw const *self.value as usize,
            _ => *self.value,
        }
    }

    fn call_delete(&self, win: Handle) -> Result<()> {
        let Self { keyval, state, .. } = *self;
        let mut code = 0;
        // SAFETY: the program, or its language's binding, gave each function for this purpose.
        unsafe {
            match self.delete {
                None => {}
                Some(Delete::C(delete)) => {
                    code = delete(win, keyval, self.value_in(Language::C), state)
                }
                Some(Delete::Fortran(delete)) => {
                    delete(&(win.0 as c_int), &keyval, &self.value, &state, &mut code);
                }
                Some(Delete::Proxied(proxy, delete)) => {
                    let is_integer = (self.language == Language::Fortran).into();
                    code = proxy(delete as usize, win, keyval, is_integer, *self.value, state);
                }
            }
        }
        Failure::check(code)
    }
}

impl Drop for Attribute {
    fn drop(&mut self) {
        let mut keyvals = lock(&KEYVALS);
        let Some(entry) = keyvals.get_mut(&self.keyval) else { return };
        entry.uses -= 1;
        if entry.freed && entry.uses == 0 {
            keyvals.remove(&self.keyval);
            drop(keyvals);
            // The host reports any failure itself, and the attribute is gone either way.
            let _ = mpi::Win_free_keyval(&mut self.keyval);
        }
    }
}

/// The attributes of one window. C gets pointers to the predefined ones, so they need a home.
pub struct Attributes {
    size: i64,
    unit: c_int,
    flavor: c_int,
    model: c_int,
    /// Oldest first. The lock is never held over a callback.
    list: Mutex<Vec<Attribute>>,
}

impl Attributes {
    /// The attributes of a new window.
    pub fn new(window: &Window) -> Self {
        let host = host();
        Self {
            size: window.size() as i64,
            unit: window.unit().try_into().unwrap_or(c_int::MAX),
            flavor: match window.flavor() {
                Flavor::Create => host.win_flavor_create,
                Flavor::Allocate => host.win_flavor_allocate,
                Flavor::Dynamic => host.win_flavor_dynamic,
                Flavor::Shared => host.win_flavor_shared,
            },
            model: host.win_unified,
            list: Mutex::default(),
        }
    }
}

impl Win {
    fn predefined_attribute(&self, keyval: c_int, language: Language) -> Option<usize> {
        let (host, own) = (host(), &self.attributes);
        let is_key = |&key: &c_int| keyval == key || keyval == key + host.fortran_keyval_shift;
        let base = self.base() as usize;
        let (pointer, integer) = [
            (base, base),
            (&raw const own.size as usize, self.size()),
            (&raw const own.unit as usize, self.unit()),
            (&raw const own.flavor as usize, own.flavor as usize),
            (&raw const own.model as usize, own.model as usize),
        ][host.win_keyvals.iter().position(is_key)?];
        Some(if language == Language::C { pointer } else { integer })
    }

    /// Stores the attribute in `value` if the window has it, and in `found` whether it does.
    pub fn get_attribute(
        &self,
        keyval: c_int,
        value: Out<usize>,
        found: Out<c_int>,
        language: Language,
    ) -> Result<()> {
        let attribute = self.predefined_attribute(keyval, language).or_else(|| {
            let list = lock(&self.attributes.list);
            Some(list.iter().find(|attribute| attribute.keyval == keyval)?.value_in(language))
        });
        attribute.map_or_else(|| check(keyval), |attribute| value.set(attribute))?;
        found.set(attribute.is_some().into())
    }

    /// Sets an attribute, after deleting any that has the same key.
    pub fn set_attribute(&self, keyval: c_int, value: usize, language: Language) -> Result<()> {
        let attribute = Attribute::new(keyval, value, language)?;
        self.delete_attribute(|old| old.keyval == keyval)?;
        lock(&self.attributes.list).push(attribute);
        Ok(())
    }

    /// Deletes every attribute, newest first, up to one whose callback fails.
    pub fn delete_attributes(&self) -> Result<()> {
        while self.delete_attribute(|_| true)? {}
        Ok(())
    }

    /// Deletes the newest attribute that is `wanted`, if any. It stays if its callback fails.
    fn delete_attribute(&self, wanted: impl Fn(&Attribute) -> bool) -> Result<bool> {
        let mut list = lock(&self.attributes.list);
        let Some(index) = list.iter().rposition(wanted) else { return Ok(false) };
        let attribute = list.remove(index);
        drop(list);
        let deleted = attribute.call_delete(self.handle());
        if deleted.is_err() {
            lock(&self.attributes.list).push(attribute);
        }
        deleted.map(|()| true)
    }
}

impl Argument for Option<CDelete> {}

export!(
    /// Has the host make a keyval, and notes its delete callback.
    fn Win_create_keyval(
        copy: usize,
        delete: Option<CDelete>,
        keyval: Out<c_int>,
        state: usize,
    ) -> c_int {
        let code = forward!(Win_create_keyval(copy, delete, keyval, state));
        if code == 0
            && let Some(keyval) = keyval.get()
        {
            note_keyval(keyval, delete.map(Delete::C), state);
        }
        code
    }

    /// Frees a keyval, as soon as no attribute uses it.
    fn Win_free_keyval(keyval: Out<c_int>) -> c_int {
        if let Some(key) = keyval.get() {
            let mut keyvals = lock(&KEYVALS);
            if let Some(entry) = keyvals.get_mut(&key).filter(|entry| entry.uses > 0) {
                entry.freed = true;
                keyval.offer(host().keyval_invalid);
                return 0;
            }
            keyvals.remove(&key);
        }
        forward!(Win_free_keyval(keyval))
    }
);

export_for_window!(
    /// Reads an attribute.
    fn Win_get_attr(
        win: &'static Win,
        keyval: c_int,
        value: Out<usize>,
        found: Out<c_int>,
    ) -> Result<()> {
        win.get_attribute(keyval, value, found, Language::C)
    }

    /// Sets an attribute.
    fn Win_set_attr(win: &'static Win, keyval: c_int, value: usize) -> Result<()> {
        win.set_attribute(keyval, value, Language::C)
    }

    /// Deletes an attribute, if the window has it.
    fn Win_delete_attr(win: &'static Win, keyval: c_int) -> Result<()> {
        check(keyval)?;
        win.delete_attribute(|attribute| attribute.keyval == keyval).map(drop)
    }
);
