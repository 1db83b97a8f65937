//! Exports the header's calls, and checks the header against them.

use std::ffi::c_int;

use crate::error::Result;
use crate::handle::RawHandle;

/// Exports each function under its own name, and gives the tests its C prototype.
macro_rules! calls {
    ($(
        $(#[$doc:meta])* fn $name:ident($($arg:ident: $ty:ty),* $(,)?) -> $ret:ty $body:block
    )*) => {
        $(
            $(#[$doc])*
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($arg: $ty),*) -> <$ret as $crate::global::declare::Returned>::Raw {
                #[inline(always)]
                fn body($($arg: $ty),*) -> $ret $body

                $crate::global::declare::Returned::lower(body($($arg),*), stringify!($name))
            }
        )*

        #[cfg(test)]
        pub(super) fn prototypes() -> Vec<String> {
            use $crate::global::declare::{Returned, tests::Spelled};
            vec![$({
                let arguments = [$(format!("{} {}", <$ty>::spelling(), stringify!($arg))),*];
                let returned = <$ret as Returned>::Raw::spelling();
                format!("{returned} {}({})", stringify!($name), arguments.join(", "))
            }),*]
        }
    };
}

/// What a call's body gives.
pub trait Returned {
    /// What the program gets.
    type Raw;

    /// Turns the one into the other.
    fn lower(self, call: &'static str) -> Self::Raw;
}

/// A failure is a code for `MPI_Error_class` and `MPI_Error_string`. No handler hears of it.
impl Returned for Result<()> {
    type Raw = c_int;

    #[inline(always)]
    fn lower(self, call: &'static str) -> c_int {
        self.map_or_else(|failure| failure.into_code(call), |()| 0)
    }
}

/// The result of a call that cannot fail.
pub struct Value<T>(pub T);

impl<T> Returned for Value<T> {
    type Raw = T;

    #[inline(always)]
    fn lower(self, _: &'static str) -> T {
        self.0
    }
}

/// An `MPI_Comm`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct CommHandle(pub RawHandle);

/// An `MPI_Datatype`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct TypeHandle(pub RawHandle);

/// An `MPI_Op`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct OpHandle(pub RawHandle);

/// A `farside_team_t`: the number that the team's pointers carry, or 0.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct TeamHandle(pub u32);

#[cfg(test)]
pub mod tests {
    use std::collections::BTreeSet;

    use farside::global::raw::{Options, Pointer};

    use super::*;
    use crate::export::Out;
    use crate::global::{memory, operations, teams};

    const HEADER: &str = include_str!("../../include/farside.h");

    /// A type that crosses the header.
    pub trait Spelled {
        fn spelling() -> String;
    }

    macro_rules! spellings {
        ($($type:ty: $spelling:literal),*) => {$(
            impl Spelled for $type {
                fn spelling() -> String {
                    $spelling.into()
                }
            }
        )*};
    }

    spellings! {
        c_int: "int", u16: "uint16_t", u32: "uint32_t", i64: "int64_t", u64: "uint64_t",
        usize: "size_t", *const u8: "const void *", *mut u8: "void *", Pointer: "farside_gptr_t",
        TeamHandle: "farside_team_t", CommHandle: "MPI_Comm", TypeHandle: "MPI_Datatype",
        OpHandle: "MPI_Op"
    }

    impl<T: Spelled> Spelled for Out<T> {
        fn spelling() -> String {
            T::spelling() + " *"
        }
    }

    /// The same text however it is spaced.
    fn normal(text: &str) -> String {
        text.replace('*', " * ")
            .replace('(', " ( ")
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// The header's declarations, without comments or what the preprocessor reads.
    fn declarations() -> Vec<String> {
        let code: String = HEADER
            .split("/*")
            .map(|part| part.split_once("*/").map_or(part, |(_, code)| code))
            .collect();
        let lines =
            code.lines().filter(|line| !line.starts_with('#') && !line.starts_with("extern"));
        lines.collect::<Vec<_>>().join(" ").split(';').map(normal).collect()
    }

    #[test]
    fn the_header_declares_exactly_the_exported_calls() {
        let exported = [teams::prototypes(), memory::prototypes(), operations::prototypes()];
        let exported: BTreeSet<_> = exported.concat().iter().map(|call| normal(call)).collect();
        let declared: BTreeSet<_> =
            declarations().into_iter().filter(|d| d.contains('(')).collect();
        let [missing, extra] = [&exported - &declared, &declared - &exported];
        assert!(missing.is_empty() && extra.is_empty(), "lacks {missing:#?} but has {extra:#?}");
    }

    #[test]
    fn the_header_has_the_same_types_and_constants() {
        let declarations = declarations().join("; ");
        assert!(declarations.contains("typedef uint32_t farside_team_t;"));
        assert!(declarations.contains("{ uint64_t name; int64_t offset; } farside_gptr_t;"));
        // SAFETY: a pointer is plain bytes, and the sizes are checked when this compiles.
        let [_, offset]: [i64; 2] =
            unsafe { std::mem::transmute(Pointer::new(1, 1).offset_by(-5)) };
        assert_eq!((offset, align_of::<Pointer>()), (-5, 8));
        let pool = format!("#define FARSIDE_DEFAULT_POOL ((size_t){} << 20)", Options::POOL >> 20);
        assert!(HEADER.contains(&pool));
    }
}
