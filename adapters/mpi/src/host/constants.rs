//! The values that each ABI gives to MPI's constants. A row reads: MPICH, Open MPI, standard.

use std::ffi::c_int;

use farside::raw::{Assertions, ErrorClass, LockKind};

use super::loader::Library;
use super::{Abi, predefined};
use crate::datatype::Combiner;
use crate::handle::{Handle, Width};

/// The constants of one ABI, named as in MPI less the prefix `MPI_`.
pub struct Constants {
    pub width: Width,

    pub comm_null: Handle,
    pub comm_self: Handle,
    pub comm_world: Handle,
    pub datatype_null: Handle,
    pub errhandler_null: Handle,
    pub group_null: Handle,
    pub info_null: Handle,
    pub session_null: Option<Handle>,
    pub win_null: Handle,

    pub byte: Handle,
    pub double: Handle,
    pub unsigned_long_long: Handle,

    pub errors_are_fatal: Handle,
    pub errors_return: Handle,
    pub errors_abort: Option<Handle>,
    /// The C++ bindings' handler. They throw when the C call returns an error.
    pub errors_throw: Option<Handle>,

    pub proc_null: c_int,
    pub status_ignore: usize,
    pub thread_multiple: c_int,
    pub max_error_string: usize,
    pub max_object_name: usize,

    pub lock_exclusive: c_int,
    pub lock_shared: c_int,
    pub mode_nocheck: c_int,
    pub modes: [(c_int, Assertions); 5],

    pub keyval_invalid: c_int,
    /// `WIN_BASE`, `WIN_SIZE`, `WIN_DISP_UNIT`, `WIN_CREATE_FLAVOR` and `WIN_MODEL`.
    pub win_keyvals: [c_int; 5],
    /// What Fortran adds to each of those.
    pub fortran_keyval_shift: c_int,
    pub win_flavor_create: c_int,
    pub win_flavor_allocate: c_int,
    pub win_flavor_dynamic: c_int,
    pub win_flavor_shared: c_int,
    pub win_unified: c_int,

    pub order_c: c_int,
    pub distribute_block: c_int,
    pub distribute_cyclic: c_int,
    pub distribute_dflt_darg: c_int,
    combiners: [(c_int, Combiner); 20],

    pub t_bind_no_object: c_int,
    pub t_bind_mpi_win: c_int,
    pub t_pvar_class_counter: c_int,
    pub t_pvar_class_highwatermark: c_int,
    pub t_pvar_class_timer: c_int,
    pub t_verbosity_user_basic: c_int,
    pub t_pvar_all_handles: usize,
}

impl Constants {
    pub(super) fn new(abi: Abi, library: &Library) -> Self {
        let int = |row: [c_int; 3]| row[abi as usize];
        let optional =
            |mpich, open_mpi, standard| predefined(abi, library, (mpich, open_mpi, standard));
        let handle = |mpich, open_mpi, standard| {
            optional(mpich, open_mpi, standard).expect("every MPI has this handle")
        };
        let mode_nocheck = int([1024, 1, 1024]);
        Self {
            width: if abi == Abi::Mpich { Width::INT } else { Width::POINTER },

            comm_null: handle(0x0400_0000, "comm_null", 0x100),
            comm_self: handle(0x4400_0001, "comm_self", 0x102),
            comm_world: handle(0x4400_0000, "comm_world", 0x101),
            datatype_null: handle(0x0c00_0000, "datatype_null", 0x200),
            errhandler_null: handle(0x1400_0000, "errhandler_null", 0x140),
            group_null: handle(0x0800_0000, "group_null", 0x108),
            info_null: handle(0x1c00_0000, "info_null", 0x130),
            session_null: optional(0x3800_0000, "instance_null", 0x120),
            win_null: handle(0x2000_0000, "win_null", 0x110),

            byte: handle(0x4c00_010d, "byte", 0x247),
            double: handle(0x4c00_080b, "double", 0x214),
            unsigned_long_long: handle(0x4c00_0819, "unsigned_long_long", 0x20f),

            errors_are_fatal: handle(0x5400_0000, "errors_are_fatal", 0x141),
            errors_return: handle(0x5400_0001, "errors_return", 0x143),
            errors_abort: optional(0x5400_0003, "errors_abort", 0x142),
            errors_throw: optional(0x5400_0002, "errors_throw_exceptions", 0),

            proc_null: int([-1, -2, -3]),
            status_ignore: int([1, 0, 0]) as usize,
            thread_multiple: int([3, 3, 4096]),
            max_error_string: int([512, 256, 512]) as usize,
            max_object_name: int([128, 64, 128]) as usize,

            lock_exclusive: int([234, 1, 301]),
            lock_shared: int([235, 2, 302]),
            mode_nocheck,
            modes: [
                (mode_nocheck, Assertions::NOCHECK),
                (int([2048, 8, 8192]), Assertions::NOSTORE),
                (int([4096, 4, 4096]), Assertions::NOPUT),
                (int([8192, 2, 2048]), Assertions::NOPRECEDE),
                (int([16384, 16, 16384]), Assertions::NOSUCCEED),
            ],

            keyval_invalid: int([0x2400_0000, -1, 0]),
            win_keyvals: [
                int([0x6600_0001, 7, 601]),
                int([0x6600_0003, 8, 603]),
                int([0x6600_0005, 9, 602]),
                int([0x6600_0007, 10, 604]),
                int([0x6600_0009, 11, 605]),
            ],
            fortran_keyval_shift: int([1, 0, 0]),
            win_flavor_create: int([1, 1, 311]),
            win_flavor_allocate: int([2, 2, 312]),
            win_flavor_dynamic: int([3, 3, 313]),
            win_flavor_shared: int([4, 4, 314]),
            win_unified: int([2, 0, 321]),

            order_c: int([56, 0, 12]),
            distribute_block: int([121, 0, 17]),
            distribute_cyclic: int([122, 1, 18]),
            distribute_dflt_darg: int([-49767, -1, 19]),
            combiners: COMBINERS.map(|(row, combiner)| (int(row), combiner)),

            t_bind_no_object: int([9700, 0, 1]),
            t_bind_mpi_win: int([9708, 8, 9]),
            t_pvar_class_counter: int([246, 6, 7]),
            t_pvar_class_highwatermark: int([244, 4, 5]),
            t_pvar_class_timer: int([248, 8, 9]),
            t_verbosity_user_basic: int([221, 0, 9]),
            t_pvar_all_handles: match abi {
                Abi::Mpich => library.variable("MPI_T_PVAR_ALL_HANDLES").map_or(0, |address| {
                    // SAFETY: MPICH declares this variable as a constant pointer.
                    unsafe { *(address.get() as *const usize) }
                }),
                Abi::OpenMpi => usize::MAX,
                Abi::Standard => 1,
            },
        }
    }

    /// The constructor that the host calls `number`.
    pub fn combiner(&self, number: c_int) -> Option<Combiner> {
        self.combiners.iter().find(|entry| entry.0 == number).map(|entry| entry.1)
    }

    /// The kind of lock that the host calls `number`.
    #[inline]
    pub fn lock_kind(&self, number: c_int) -> Option<LockKind> {
        if number == self.lock_exclusive {
            Some(LockKind::Exclusive)
        } else {
            (number == self.lock_shared).then_some(LockKind::Shared)
        }
    }
}

/// -1 stands where an ABI has no such combiner.
const COMBINERS: [([c_int; 3], Combiner); 20] = [
    ([1, 0, 101], Combiner::Named),
    ([2, 1, 102], Combiner::Dup),
    ([3, 2, 103], Combiner::Contiguous),
    ([4, 3, 104], Combiner::Vector),
    ([6, 5, 105], Combiner::Hvector),
    ([7, 6, 106], Combiner::Indexed),
    ([9, 8, 107], Combiner::Hindexed),
    ([10, 9, 108], Combiner::IndexedBlock),
    ([19, 18, 109], Combiner::HindexedBlock),
    ([12, 11, 110], Combiner::Struct),
    ([13, 12, 111], Combiner::Subarray),
    ([14, 13, 112], Combiner::Darray),
    ([15, 14, 113], Combiner::F90Real),
    ([16, 15, 114], Combiner::F90Complex),
    ([17, 16, 115], Combiner::F90Integer),
    ([18, 17, 116], Combiner::Resized),
    ([20, -1, 117], Combiner::ValueIndex),
    // What MPI-1's Fortran constructors make.
    ([5, 4, -1], Combiner::Hvector),
    ([8, 7, -1], Combiner::Hindexed),
    ([11, 10, -1], Combiner::Struct),
];

/// The error classes that farside reports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Arg,
    Assert,
    Base,
    Buffer,
    Comm,
    Count,
    Disp,
    Group,
    Keyval,
    LockType,
    NoMem,
    Op,
    Other,
    ProcAborted,
    Rank,
    RmaAttach,
    RmaFlavor,
    RmaRange,
    RmaShared,
    RmaSync,
    Size,
    Type,
    Unsupported,
    Win,
    ToolInvalid,
    ToolInvalidHandle,
    ToolInvalidIndex,
    ToolInvalidName,
    ToolInvalidSession,
    ToolNoStartStop,
    ToolNoWrite,
}

impl Class {
    pub(super) fn numbers(self) -> [c_int; 3] {
        match self {
            Self::Arg => [12, 13, 13],
            Self::Assert => [53, 22, 22],
            Self::Base => [46, 24, 24],
            Self::Buffer => [1, 1, 1],
            Self::Comm => [5, 5, 5],
            Self::Count => [2, 2, 2],
            Self::Disp => [52, 26, 26],
            Self::Group => [8, 9, 9],
            Self::Keyval => [48, 36, 36],
            Self::LockType => [47, 37, 37],
            Self::NoMem => [34, 39, 39],
            Self::Op => [9, 10, 10],
            Self::Other => [15, 16, 16],
            Self::ProcAborted => [76, 74, 58],
            Self::Rank => [6, 6, 6],
            Self::RmaAttach => [56, 69, 46],
            Self::RmaFlavor => [58, 70, 57],
            Self::RmaRange => [55, 68, 48],
            Self::RmaShared => [57, 71, 49],
            Self::RmaSync => [50, 47, 50],
            Self::Size => [51, 49, 52],
            Self::Type => [3, 3, 3],
            Self::Unsupported => [44, 52, 55],
            Self::Win => [45, 53, 56],
            Self::ToolInvalid => [74, 72, 1006],
            Self::ToolInvalidHandle => [64, 59, 1010],
            Self::ToolInvalidIndex => [62, 57, 1007],
            Self::ToolInvalidName => [73, 73, 1011],
            Self::ToolInvalidSession => [67, 62, 1009],
            Self::ToolNoStartStop => [70, 65, 1017],
            Self::ToolNoWrite => [71, 66, 1016],
        }
    }
}

impl From<ErrorClass> for Class {
    fn from(class: ErrorClass) -> Self {
        match class {
            ErrorClass::Arg => Self::Arg,
            ErrorClass::Assert => Self::Assert,
            ErrorClass::Base => Self::Base,
            ErrorClass::Count => Self::Count,
            ErrorClass::Disp => Self::Disp,
            ErrorClass::LockType => Self::LockType,
            ErrorClass::NoMem => Self::NoMem,
            ErrorClass::Op => Self::Op,
            ErrorClass::ProcFailed => Self::ProcAborted,
            ErrorClass::Rank => Self::Rank,
            ErrorClass::RmaAttach => Self::RmaAttach,
            ErrorClass::RmaFlavor => Self::RmaFlavor,
            ErrorClass::RmaRange => Self::RmaRange,
            ErrorClass::RmaShared => Self::RmaShared,
            ErrorClass::RmaSync => Self::RmaSync,
            ErrorClass::Size => Self::Size,
            ErrorClass::Type => Self::Type,
            ErrorClass::Win => Self::Win,
            ErrorClass::Other | ErrorClass::Unreachable => Self::Other,
        }
    }
}
