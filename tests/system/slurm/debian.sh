#!/bin/bash
# Runs a command in the checkout, on the Debian that has a given SLURM: debian.sh 22.05|24.11 COMMAND...
# Needs root, and debootstrap unless this machine's own SLURM will do.
#
# That Debian is built once, from the mirror that apt uses, and kept in /var/cache/haps-kg-tests, which is safe to delete.
# It has its own Python, so the command sees its own .venv and build, which are kept in build/slurm-VERSION.
set -euo pipefail
shopt -s inherit_errexit

checkout=$(cd "$(dirname "$0")/../../.." && pwd -P)
cache=/var/cache/haps-kg-tests
packages=(ca-certificates curl gcc git iproute2 libc6-dev make mariadb-server munge perl procps python3-venv slurm-wlm
    slurmdbd tzdata)

fail() {
    echo "$1" >&2
    exit 2
}

apt_mirror() {
    local mirror
    apt-get update -qq >&2
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 'Identifier: Packages' | sed -n 1p)
    if [[ $mirror == mirror+file:* ]]; then
        mirror=$(awk '!/^#/ && NF { print $1; exit }' "$(realpath -m "${mirror#mirror+file:}")")
    fi
    [ -n "$mirror" ] || fail "apt has no source of Debian's packages. Add one in /etc/apt/sources.list.d."
    echo "$mirror"
}

# Shows a file or folder of this machine inside the root, at the same path unless another is given.
lend() {
    local target=$root${2:-$1}
    if [ -d "$1" ]; then
        mkdir -p "$target"
    elif [ ! -e "$target" ]; then
        install -D /dev/null "$target"
    fi
    mount --rbind "$1" "$target"
}

lend_system() {
    local path
    mount --bind "$root" "$root"  # cluster.sh can only make a mount namespace where / is a mount point
    mount -t proc proc "$root/proc"
    for path in /dev /sys /etc/hosts /etc/resolv.conf; do lend "$path"; done
}

build() {
    local mirror proxy=
    mirror=$(apt_mirror)
    eval "$(apt-config shell proxy "Acquire::${mirror%%:*}::Proxy")"
    [ -z "$proxy" ] || export "${mirror%%:*}_proxy=$proxy"
    debootstrap --variant=minbase --force-check-gpg "$release" "$root" "$mirror"
    lend_system
    printf '#!/bin/sh\nexit 101\n' > "$root/usr/sbin/policy-rc.d"  # the packages must start no daemon
    chmod +x "$root/usr/sbin/policy-rc.d"
    if [ -e /etc/ssl/certs/ca-certificates.crt ]; then
        cp /etc/ssl/certs/ca-certificates.crt "$root/etc/apt/trusted.crt"
        echo 'Acquire::https::CaInfo "/etc/apt/trusted.crt";' > "$root/etc/apt/apt.conf.d/trusted"
    fi
    chroot "$root" apt-get update
    DEBIAN_FRONTEND=noninteractive chroot "$root" apt-get install -y --no-install-recommends \
        -o Dpkg::Options::=--force-unsafe-io "${packages[@]}"
    if [ "$release" = trixie ]; then
        # With Debian 13's libmariadb, slurmdbd dies at its start. Debian 12's works.
        echo "deb $mirror bookworm main" > "$root/etc/apt/sources.list.d/bookworm.list"
        chroot "$root" sh -ec 'cd /tmp; apt-get update; apt-get download libmariadb3/bookworm; dpkg-deb -x libmariadb3_*.deb old
            cp old/usr/lib/*/libmariadb.so.3 "$(realpath /usr/lib/*/libmariadb.so.3)"'
    fi
    chroot "$root" apt-get clean
}

# The root gets its name only when it is whole, so one that was cut off is never used, and is built again.
build_once() {
    mkdir -p "$cache"
    exec {lock}> "$root.lock"
    flock "$lock"
    if [ ! -d "$root" ]; then
        command -v debootstrap > /dev/null || fail "debootstrap is missing; see .ci/run for the packages."
        echo "Building Debian $release for SLURM $version in $root. This takes a few minutes, once." >&2
        rm -rf --one-file-system "$root.partial"
        TMPDIR=/tmp isolated build "$root.partial" > "$root.log" 2>&1 ||
            fail "$(tail "$root.log")"$'\n'"Debian $release could not be built. The whole log is $root.log."
        sync --file-system "$root.partial"
        mv "$root.partial" "$root"
    fi
    exec {lock}>&-
}

enter() {
    local own=$checkout/build/slurm-$version path
    lend_system
    lend "$scratch" /tmp
    # What pip needs to reach the indexes that it uses on this machine, some of which may be folders.
    local settings=(/etc/pip.conf ~/.config/pip ~/.pip ${PIP_CONFIG_FILE:-}) folders
    folders=$(grep -rhosP '(?<=file://)/\S+(?=/simple\b)' "${settings[@]}" || true)  # with the files that it links to
    for path in "${settings[@]}" $folders ${PIP_FIND_LINKS:-} ${PIP_CERT:-} /etc/ssl/certs/ca-certificates.crt ~/.cache/pip; do
        [ ! -e "$path" ] || lend "$path"
    done
    mkdir -p "$own/venv" "$own/build"
    lend "$checkout"
    lend "$own/venv" "$checkout/.venv"
    lend "$own/build" "$checkout/build"
    unset MAKEFLAGS MFLAGS PYTHON TMPDIR VIRTUAL_ENV
    chroot "$root" env --chdir="$checkout" PATH=/usr/sbin:/usr/bin:/sbin:/bin "$@"
}

# Runs one of the functions above on a root. Its mounts and processes end with it.
isolated() {
    unshare --mount --pid --fork --kill-child --mount-proc bash "$0" "$version" --inside "$@"
}

version=${1:-}
case $version in
    22.05) release=bookworm ;;
    24.11) release=trixie ;;
    *) fail "Usage: debian.sh 22.05|24.11 COMMAND..." ;;
esac
shift
[ $# -gt 0 ] || fail "Usage: debian.sh 22.05|24.11 COMMAND..."
[ "$(id -u)" = 0 ] || fail "The tests with a real SLURM need root."

if [ "$1" = --inside ]; then
    step=$2
    root=$3
    shift 3
    "$step" "$@"
    exit
fi

# Debian 12's own SLURM works as it is. Debian 13's needs another libmariadb, which only a root of ours may be given.
if [ "$version" = 22.05 ] && [[ $(slurmctld -V 2> /dev/null) == *" 22.05."* ]]; then
    cd "$checkout"
    exec "$@"
fi

recipe=$({ echo "${packages[@]}"; declare -f build; } | sha256sum | cut -c 1-12)
root=$cache/$release-$recipe
build_once
found=$(chroot "$root" /usr/sbin/slurmctld -V)
[[ $found == *" $version."* ]] || fail "$root has $found, not $version. Delete it, and it is built again."
scratch=$(mktemp -d)
trap 'rm -rf --one-file-system "$scratch"' EXIT
chmod 1777 "$scratch"
scratch=$scratch isolated enter "$root" "$@"
