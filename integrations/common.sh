# Sourced by the other scripts, which then run in this directory.
set -eu
cd "$integrations"
CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
export CARGO_TARGET_DIR

# fetch NAME VERSION [EDIT]: copies a crate from the registry to vendor/NAME and runs the script
# EDIT there. An existing copy is kept while it is up to date, so that Cargo does not rebuild it.
fetch() {
    stamp="$2 $(cat "${3:-/dev/null}" | cksum)"
    if [ "$(cat "vendor/$1/.stamp" 2>/dev/null)" = "$stamp" ]; then return; fi
    # Cargo unpacks a crate to describe it. From here it would first load our workspace.
    (cd / && cargo info --quiet "$1@$2" >/dev/null)
    rm -rf "vendor/$1"
    mkdir -p vendor
    for unpacked in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$1-$2"; do :; done
    cp -R "$unpacked" "vendor/$1"
    if [ $# -eq 3 ]; then (edit=$PWD/$3 && cd "vendor/$1" && sh -eu "$edit"); fi
    echo "$stamp" >"vendor/$1/.stamp"
}

# The workspace does not load without these copies.
fetch wasmtime-internal-cranelift 48.0.12 wasmtime/edit.sh
fetch diffsl 0.12.6 diffsl/edit.sh
fetch rbpf 0.4.3 rbpf/edit.sh
