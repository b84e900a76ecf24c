# shellcheck shell=sh disable=SC2034
# What the build scripts share. They set `source` first, and may be given an architecture.
: "${source:?}"
version=$(sed -n "s/^  version: '\(.*\)',$/\1/p" "$source/meson.build")
machine=${1:-$(uname -m)}
case $machine in
x86_64 | amd64) machine=x86_64 debian_machine=amd64 ;;
aarch64 | arm64) machine=aarch64 debian_machine=arm64 ;;
*)
    echo "$0: cannot build for '$machine'; give x86_64 or aarch64" >&2
    exit 2 ;;
esac

mkdir -p "${DIST:=$source/dist}"
dist=$(cd "$DIST" && pwd)
bundle=gdrd-$version-linux-$machine
: "${SOURCE_DATE_EPOCH:=$(git -C "$source" log -1 --format=%ct 2>/dev/null || date +%s)}"
export SOURCE_DATE_EPOCH
umask 022

# quietly COMMAND...: shows its output only if it fails.
quietly() {
    said=$("$@" 2>&1) && return
    printf '%s\n' "$said" >&2
    exit 1
}

find_conda() {
    conda=$(command -v micromamba || command -v mamba || command -v conda) && return
    echo "$0: this needs an old glibc from conda-forge. Put micromamba, mamba or conda on PATH;" \
        "docs/install.md says where to get one." >&2
    exit 1
}

# copy_source FOLDER: without what has been built.
copy_source() {
    mkdir -p "$1"
    tar -C "$source" -c --anchored --exclude='./.[!.]*' --exclude='./build*' --exclude=./dist . |
        tar -C "$1" -x --no-same-owner
}
