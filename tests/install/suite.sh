# shellcheck shell=bash source-path=SCRIPTDIR disable=SC2317
# `tests/run install`: installs farside in each documented way, outside the checkout, and uses it.
set -uo pipefail

PARTS=(links prefix add cli package)

usage() {
    cat <<END
usage: tests/run install [--quick] [--prepare] [--part NAME]...

Works on a copy of the files that git does not ignore. Run as root, it uses what it has installed as
the user nobody.

  --quick      build without optimization, and with the versions in Cargo.lock
  --prepare    only install MPICH, and build the dependencies
  --part NAME  only this part; may be repeated
                 links    the links in the manual
                 prefix   ./install, and MPI programs on what it installs
                 add      cargo add --git URL farside
                 cli      cargo install --git URL farside-cli
                 package  the crates as cargo package makes them
END
}

HERE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
ROOT=$(realpath "$HERE/../..")
source "$HERE/../hosts.sh"
source "$HERE/../options.sh"

read_options "$@"
! $PREPARE || parts=(prepare)
((${#parts[@]})) || parts=("${PARTS[@]}")

# Builds are kept, at a fixed path, so that every part and the next run reuse the dependencies.
WORK=$CACHE/install SOURCE=$CACHE/install/source
URL=file://$SOURCE
export CARGO_TARGET_DIR=$WORK/target
if $QUICK; then
    export CARGO_PROFILE_RELEASE_{OPT_LEVEL=0,LTO=false,CODEGEN_UNITS=16}
fi
mkdir -p "$WORK" && exec 8>"$WORK/lock" && flock 8 || exit
# What is installed goes where any user can read it.
PUBLIC=$(mktemp -d) && chmod 755 "$PUBLIC" && cd "$PUBLIC" || exit
trap 'rm -rf "$PUBLIC"' EXIT
trap 'exit 130' INT TERM
LOG=$PUBLIC/log PASSED=0 FAILED=0

# check NAME COMMAND...: passes if COMMAND succeeds.
check() {
    local start=$SECONDS
    if ("${@:2}") </dev/null >"$LOG" 2>&1 8>&-; then
        PASSED=$((PASSED + 1))
        echo "ok   $1 ($((SECONDS - start)) s)"
    else
        FAILED=$((FAILED + 1))
        echo "FAIL $1"
        tail -n 30 "$LOG" | sed 's/^/     | /'
        false
    fi
}

# says STATUS COUNT REGEX COMMAND...: COMMAND, run by a user who is not root, exits with STATUS (or with
# any but 0 if that is `fails`) and prints COUNT lines that match REGEX (or any number but 0 if `some`).
says() {
    local as=() said status count
    ((EUID)) || as=(setpriv --reuid=65534 --regid=65534 --clear-groups env HOME=/ TMPDIR=/tmp)
    said=$(timeout -k 5 300 "${as[@]}" "${@:4}" 2>&1)
    status=$? count=$(grep -cE -- "$3" <<<"$said")
    printf '%s\nexit status %s, and %s lines match %s\n' "$said" "$status" "$count" "$3"
    [[ $1 == "$status" || ($1 == fails && $status != 0 && $status != 124) ]] &&
        [[ $2 == "$count" || ($2 == some && $count != 0) ]]
}

STENCIL_IS_RIGHT='matches a serial run'
SERVED='^farside: rank [01]: direct_operations [1-9]'

copy_source() {
    rm -rf "$SOURCE" && mkdir "$SOURCE" &&
        git -C "$ROOT" ls-files -z --cached --others --exclude-standard |
        tar -C "$ROOT" --null --ignore-failed-read -T - -cf - | tar -C "$SOURCE" -xf - &&
        git -C "$SOURCE" init -q && git -C "$SOURCE" add -A &&
        git -C "$SOURCE" -c user.name=test -c user.email=test@localhost commit -qm 'Copy the tree'
}

# new_crate NAME STENCIL: enters a new crate whose program is the file STENCIL.
new_crate() {
    rm -rf "${WORK:?}/$1" && cargo new -q --vcs none "$WORK/$1" && cd "$WORK/$1" && cp "$2" src/main.rs &&
        if $QUICK; then cp "$SOURCE/Cargo.lock" .; fi
}

# keep NAME: builds the present crate, and copies its program out.
keep() { cargo build --release && cp "$CARGO_TARGET_DIR/release/$1" "$PUBLIC"; }

build_ring() { "${MPICC[@]}" "$HERE/ring.c" -o "$PUBLIC/ring"; }

# Prints each relative link whose file or heading is missing.
broken_links() {
    local page link file
    cd "$SOURCE" || return
    for page in *.md docs/*.md; do
        grep -oP '\]\(\K[^):]+(?=\))' "$page" | while read -r link; do
            file=$page
            [[ $link == \#* ]] || file=$(dirname "$page")/${link%%#*}
            if [[ ! -e $file ]]; then
                echo "$page: $link"
            elif [[ $link == *\#* ]]; then
                grep -qxF -- "${link#*#}" <(sed -En '/^#+ /{s/^#+ //; s/[^[:alnum:] _-]//g; s/ /-/g; s/.*/\L&/p}' "$file") ||
                    echo "$page: $link"
            fi
        done
    done
}
links_resolve() { ! grep . <(broken_links); }
pages_are_listed() {
    local page
    cd "$SOURCE" || return
    for page in docs/*.md; do
        grep -qF "($page" README.md || { echo "the README does not list $page" && return 1; }
    done
}

part_links() {
    check 'every link resolves' links_resolve
    check 'the README lists every page' pages_are_listed
}

# link_with_pkg_config PREFIX SOURCE PROGRAM
link_with_pkg_config() {
    # pkg-config quotes for a shell, as xargs reads it.
    PKG_CONFIG_PATH=$1/lib/pkgconfig pkg-config --cflags --libs farside | xargs "${MPICC[@]}" "$2" -o "$3"
}

stages_under_destdir() {
    DESTDIR=$PUBLIC/stage "$SOURCE/install" --prefix=/opt/farside &&
        [[ $(find "$PUBLIC/stage/opt/farside" -type f | wc -l) == 4 ]] &&
        grep -x prefix=/opt/farside "$PUBLIC/stage/opt/farside/lib/pkgconfig/farside.pc"
}

takes_spaces() {
    "$SOURCE/install" --prefix "$PUBLIC/my prefix" &&
        says 0 2 "$SERVED" "${MPIEXEC[@]}" -n 2 env FARSIDE_STATS=1 "$PUBLIC/my prefix/bin/farside" mpi "$PUBLIC/ring"
}

part_prefix() {
    local prefix=$PUBLIC/prefix mpi=("${MPIEXEC[@]}" -n 2 env)
    local farside=$prefix/bin/farside names='named FARSIDE_STAT; the settings are: FARSIDE_ROUTE, FARSIDE_STATS'
    check './install' "$SOURCE/install" --prefix "$prefix" || return
    check './install: DESTDIR' stages_under_destdir
    check './install: a prefix with a space' takes_spaces
    cp "$SOURCE/install" "$PUBLIC"
    check './install: a wrong option' says 2 1 '^ +--prefix DIR' "$PUBLIC/install" --prefx x
    check './install: a prefix that is not yours' says 2 1 'cannot write to /usr/' "$PUBLIC/install" --prefix /usr
    check './install: farside info' says 0 1 'shm +available' "$farside" info
    check './install: farside mpi' says 0 2 "$SERVED" "${mpi[@]}" FARSIDE_STATS=1 "$farside" mpi "$PUBLIC/ring"
    check './install: pkg-config links the header and the library' \
        link_with_pkg_config "$prefix" "$SOURCE/adapters/mpi/examples/stack.c" "$PUBLIC/stack" &&
        check './install: that program runs' says 0 1 'their sum is right' "${mpi[@]}" "$PUBLIC/stack"
    check './install: pkg-config links an unchanged program' \
        link_with_pkg_config "$prefix" "$HERE/ring.c" "$PUBLIC/linked" || return
    check './install: farside serves it' says 0 2 "$SERVED" "${mpi[@]}" FARSIDE_STATS=1 "$PUBLIC/linked"

    check 'MPI: a wrong name' says 0 1 "$names" "${mpi[@]}" FARSIDE_STAT=1 "$farside" mpi "$PUBLIC/ring"
    check 'MPI: a wrong name, and no window' says 0 1 "$names" "${mpi[@]}" FARSIDE_STAT=1 "$PUBLIC/linked" none
    check 'MPI: a wrong value, and no window' says 0 1 'one of: 0, 1, time' "${mpi[@]}" FARSIDE_STATS=yes "$PUBLIC/linked" none
    # Without a launcher, which may end the job before it has passed the message on.
    check 'MPI: a wrong value' says fails some 'one of: auto, shm, tcp' env FARSIDE_ROUTE=tpc "$PUBLIC/linked"
}

add_from_git() {
    new_crate from-git "$SOURCE/adapters/host/examples/stencil.rs" && cargo add --git "$URL" farside && keep from-git
}

part_add() {
    local stencil=("$PUBLIC/from-git" --size 64 --steps 20 --ranks 3)
    check 'cargo add --git' add_from_git || return
    check 'cargo add --git: the stencil' says 0 1 "$STENCIL_IS_RIGHT" "${stencil[@]}"
    check 'Rust: a value with spaces and capitals' says 0 3 ': tcp_operations [1-9]' \
        env 'FARSIDE_ROUTE= Tcp ' FARSIDE_STATS=1 "${stencil[@]}"
    check 'Rust: a wrong name' says 0 1 'named FARSIDE_ROTUE; the settings are: FARSIDE_ROUTE' \
        env FARSIDE_ROTUE=tcp "${stencil[@]}"
    check 'Rust: a wrong value' says 1 1 'one of: auto, shm, tcp' env FARSIDE_ROUTE=tpc "${stencil[@]}"
    check 'Rust: a route that is not built' says 1 1 'needs the cargo feature' env FARSIDE_ROUTE=verbs "${stencil[@]}"
}

part_cli() {
    local farside=$PUBLIC/cargo/bin/farside mpi=("${MPIEXEC[@]}" -n 2 env FARSIDE_STATS=1) locked=()
    ! $QUICK || locked=(--locked)
    check 'cargo install --git' cargo install "${locked[@]}" --root "$PUBLIC/cargo" --git "$URL" farside-cli || return
    [[ -e $PUBLIC/from-git ]] || check 'cargo add --git' add_from_git || return
    check 'cargo install --git: farside run starts the stencil' says 0 1 'on (1 x 5|5 x 1) ranks' \
        "$farside" run -n 5 "$PUBLIC/from-git" --size 64 --steps 20
    check 'cargo install --git: farside mpi says how to get its library' says 1 1 '\./install --prefix' "$farside" mpi true
    check 'cargo install --git: doing as it says' "$SOURCE/install" --prefix "$PUBLIC/cargo" &&
        check 'cargo install --git: farside mpi' says 0 2 "$SERVED" "${mpi[@]}" "$farside" mpi "$PUBLIC/ring"
}

# Unpacks each crate into $WORK/crates, and writes a configuration that puts them in a registry's stead.
package_crates() {
    local names name crate file verify=()
    ! $QUICK || verify=(--no-verify)
    names=$(cd "$SOURCE" && sed -sn '2s/name = "\(.*\)"/\1/p' {core,device,adapters/*}/Cargo.toml)
    rm -rf "$WORK/crates" "$CARGO_TARGET_DIR/package" && mkdir -p "$WORK/crates/.cargo" && cd "$SOURCE" || return
    # shellcheck disable=SC2046,SC2086
    cargo package --locked "${verify[@]}" $(printf -- '-p %s ' $names) && cd "$WORK/crates" || return
    echo '[patch.crates-io]' >.cargo/config.toml
    for name in $names; do
        crate=("$CARGO_TARGET_DIR/package/$name"-[0-9]*.crate)
        mkdir "$name" && tar -C "$name" --strip-components 1 -mxf "${crate[0]}" || return
        echo "$name.path = \"$name\"" >>.cargo/config.toml
        for file in README.md LICENSE-MIT LICENSE-APACHE; do
            cmp "$name/$file" "$SOURCE/$file" || return
        done
        grep -q '^description = ' "$name/Cargo.toml" || return
    done
    # Tests and doctests are not built below, so look for what they would read.
    ! grep -rnE '(include_(str|bytes)!\(|#\[path = )"(\.\./){3}' --include '*.rs' .
}

build_from_packages() {
    local name
    new_crate crates/from-packages "$WORK/crates/farside/examples/stencil.rs" &&
        echo 'farside = "*"' >>Cargo.toml && keep from-packages && mkdir "$PUBLIC/packaged" || return
    for name in farside-cli farside-mpi; do
        (cd "$WORK/crates/$name" && cargo build --release) || return
    done
    cp "$CARGO_TARGET_DIR"/release/{farside,libfarside_mpi.so} "$PUBLIC/packaged"
}

part_package() {
    local farside=$PUBLIC/packaged/farside
    check 'cargo package: each crate is complete' package_crates &&
        check 'cargo package: they build' build_from_packages || return
    check 'cargo package: the stencil' says 0 1 "$STENCIL_IS_RIGHT" \
        "$farside" run -n 2 "$PUBLIC/from-packages" --size 64 --steps 20
    check 'cargo package: an MPI program' says 0 2 "$SERVED" \
        "${MPIEXEC[@]}" -n 2 env FARSIDE_STATS=1 "$farside" mpi "$PUBLIC/ring"
}

part_prepare() { check 'build' "$SOURCE/install" --prefix "$PUBLIC/prepared"; }

# Debian's MPICH, because every user can read it.
if check 'install MPICH and pkg-config' debian_packages mpich libmpich-dev pkg-config && use_host debian-mpich &&
    check 'build an MPI program' build_ring && check 'copy the source' copy_source; then
    for part in "${parts[@]}"; do
        "part_$part"
    done
fi
echo "$PASSED passed, $FAILED failed"
((PASSED > 0 && FAILED == 0))
