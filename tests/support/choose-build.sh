# shellcheck shell=sh disable=SC2034
# Sets `build` to the first argument, which it takes; or without one builds ./build.
if [ $# -gt 0 ]; then
    build=$(cd "$1" && pwd)
    shift
else
    build=${source:?}/build
    "$source/packaging/install-dependencies" build test
    [ -e "$build/build.ninja" ] || meson setup "$build" "$source"
    meson compile -C "$build"
fi
