# shellcheck shell=bash disable=SC2034
# The host MPIs that farside runs on, installed on demand. Source this file from bash:
#
#   use_host NAME   NAME is one of HOSTS. Sets HOST, MPI_FAMILY (mpich or openmpi), MPI_PREFIX,
#                   the arrays MPICC and MPIEXEC, and the environment that they need.
#   use_fortran     then sets the array MPIFC. The standard ABI has no Fortran bindings.
#   use_python      then sets PYTHON to an interpreter whose mpi4py loads that host.
#
# Each returns nonzero on failure, and use_host may be called again to change hosts.

HOSTS=(mpich openmpi mpich-abi debian-mpich debian-openmpi)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/farside
MPI4PY_VERSION=4.1.2

# once NAME COMMAND...: has `COMMAND... DIR` fill the directory $CACHE/NAME, unless it already has.
# The marker comes last, so an interrupted attempt is thrown away and made again.
once() {
    local dir=$CACHE/$1
    shift
    [[ -e $dir/complete ]] && return
    mkdir -p "${dir%/*}"
    (
        flock 9
        [[ -e $dir/complete ]] && exit
        echo "preparing $dir" >&2
        rm -rf "$dir" && "$@" "$dir" >&2 9>&- && touch "$dir/complete"
    ) 9>"$dir.lock"
}

# conda_prefix 'PACKAGE...' DIR
conda_prefix() {
    if ! command -v micromamba >/dev/null; then
        echo "micromamba must be on PATH to install $1 from conda-forge"
        return 1
    fi
    # shellcheck disable=SC2086
    micromamba create -q -y -p "$2" -c conda-forge $1
}

as_root() {
    if ((EUID == 0)); then env "$@"; else sudo env "$@"; fi
}

# debian_packages PACKAGE...
debian_packages() {
    local installed
    installed=$(dpkg-query -W -f '${db:Status-Abbrev}\n' "$@" 2>/dev/null | grep -c '^ii') || true
    ((installed == $#)) && return
    echo "installing $*" >&2
    mkdir -p "$CACHE"
    (
        flock 9
        # Finishes an interrupted install. An unrelated source that cannot be reached is no reason to stop.
        as_root DEBIAN_FRONTEND=noninteractive dpkg --configure -a || true
        as_root apt-get -qq update || true
        as_root DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
            --no-install-recommends install "$@"
    ) 9>"$CACHE/apt.lock" >"$CACHE/apt.log" 2>&1 || { cat "$CACHE/apt.log" >&2 && false; }
}

use_host() {
    HOST=$1
    case $HOST in
    mpich | mpich-abi)
        once mpich conda_prefix mpich=5 || return
        MPI_FAMILY=mpich MPI_PREFIX=$CACHE/mpich
        MPICC=("$MPI_PREFIX/bin/mpicc" "-Wl,-rpath,$MPI_PREFIX/lib")
        [[ $HOST == mpich ]] || MPICC+=(-mpi-abi)
        MPIEXEC=("$MPI_PREFIX/bin/mpiexec")
        ;;
    openmpi)
        once openmpi conda_prefix 'openmpi=5 ucx' || return
        MPI_FAMILY=openmpi MPI_PREFIX=$CACHE/openmpi
        MPICC=("$MPI_PREFIX/bin/mpicc" "-Wl,-rpath,$MPI_PREFIX/lib")
        MPIEXEC=("$MPI_PREFIX/bin/mpiexec")
        ;;
    debian-mpich | debian-openmpi)
        # Both at once: one run of apt is much quicker than two.
        debian_packages mpich libmpich-dev openmpi-bin libopenmpi-dev gfortran || return
        MPI_FAMILY=${HOST#debian-} MPI_PREFIX=/usr
        MPICC=("/usr/bin/mpicc.$MPI_FAMILY")
        MPIEXEC=("/usr/bin/mpiexec.$MPI_FAMILY")
        ;;
    *)
        echo "unknown host '$HOST'; the hosts are ${HOSTS[*]}" >&2
        return 1
        ;;
    esac

    # conda's wrappers name a compiler that is not installed with them.
    export MPICH_CC=gcc OMPI_CC=gcc
    export UCX_NET_DEVICES=lo FI_TCP_IFACE=lo
    if [[ $MPI_FAMILY == mpich ]]; then
        MPIEXEC+=(-launcher fork -hosts 127.0.0.1 -iface lo)
    else
        MPIEXEC+=(--allow-run-as-root --oversubscribe)
        # Open MPI 5's launcher refuses to be confined to loopback, but on one node it contacts nobody.
        [[ $HOST == openmpi ]] || MPIEXEC+=(--mca oob_tcp_if_include lo)
        # In the environment, because Open MPI refuses a parameter that its command line gives twice.
        export OMPI_MCA_btl_tcp_if_include=lo
        # Open MPI looks for ssh even when every rank is local.
        export OMPI_MCA_plm_rsh_agent=false
    fi
}

use_fortran() {
    local compiler=gfortran
    case $HOST in
    mpich | openmpi)
        # conda's modules are too new for Debian's gfortran.
        once gfortran conda_prefix 'gfortran_impl_linux-64 sysroot_linux-64=2.28' || return
        compiler=$CACHE/gfortran/bin/x86_64-conda-linux-gnu-gfortran
        MPIFC=("$MPI_PREFIX/bin/mpifort" "-Wl,-rpath,$MPI_PREFIX/lib" "-Wl,--allow-shlib-undefined")
        ;;
    debian-*) MPIFC=("/usr/bin/mpifort.$MPI_FAMILY") ;;
    *)
        echo "$HOST has no Fortran bindings" >&2
        return 1
        ;;
    esac
    export MPICH_FC=$compiler OMPI_FC=$compiler
}

python_with_mpi4py() {
    python3 -m venv "$1" && "$1/bin/pip" -q --disable-pip-version-check install --only-binary :all: \
        "mpi4py==$MPI4PY_VERSION" numpy
}

# Debian renames MPICH's library, and mpi4py asks for it by its usual name.
python_for_debian_mpich() {
    mkdir "$1" && ln -s "$(gcc -print-file-name=libmpich.so.12)" "$1/libmpi.so.12" &&
        printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' "$1" "$PYTHON" >"$1/python" &&
        chmod +x "$1/python"
}

use_python() {
    # mpi4py's wheel holds a build for each ABI, and picks the one for the library that it is given.
    once "python-$MPI4PY_VERSION" python_with_mpi4py || return
    PYTHON=$CACHE/python-$MPI4PY_VERSION/bin/python
    case $HOST in
    mpich) MPI4PY_LIBMPI=$MPI_PREFIX/lib/libmpi.so.12 ;;
    openmpi) MPI4PY_LIBMPI=$MPI_PREFIX/lib/libmpi.so.40 ;;
    debian-mpich)
        once "python-$MPI4PY_VERSION-$HOST" python_for_debian_mpich || return
        PYTHON=$CACHE/python-$MPI4PY_VERSION-$HOST/python MPI4PY_LIBMPI=libmpi.so.12
        ;;
    debian-openmpi) MPI4PY_LIBMPI=libmpi.so.40 ;;
    *)
        echo "mpi4py $MPI4PY_VERSION has no build for $HOST" >&2
        return 1
        ;;
    esac
    export MPI4PY_LIBMPI
}
