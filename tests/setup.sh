# Sourced from the repository's root. Installs what the tests need, and this checkout into .venv.
if ! command -v micromamba >/dev/null; then
  echo "The tests take other Pythons from conda-forge. Install micromamba, put it on PATH, and run this again." >&2
  echo "For a GPU machine with no network, see tests/pack." >&2
  exit 1
fi
packages="build-essential buildah busybox-static chromium cmake cpio crun g++-aarch64-linux-gnu gdb heaptrack libjemalloc2
  libmimalloc2.0 libpython3.11-testsuite libtcmalloc-minimal4 musl-tools python3 qemu-system-x86 qemu-user runsc strace"
for pair in go:golang-go javac:default-jdk-headless npm:npm rustc:rustc; do
  command -v "${pair%:*}" >/dev/null || packages+=" ${pair#*:}"
done
# The guest's kernel is downloaded by name, which takes the package lists.
# shellcheck disable=SC2086
if ! dpkg -s $packages >/dev/null 2>&1 || ! apt-cache show linux-image-amd64 >/dev/null 2>&1; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages >/dev/null
fi

[ -d .venv ] || python3 -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"
if ! command -v nvcc >/dev/null; then
  [ -d .venv/cuda ] || micromamba create -q -y -c conda-forge -p "$PWD/.venv/cuda" cuda-nvcc cuda-cupti-dev cuda-version=13
  export PATH="$PATH:$PWD/.venv/cuda/bin"
fi
pip install -q -C cmake.define.LEAKBLAME_STRICT=ON -C cmake.define.LEAKBLAME_CHECKED="${LEAKBLAME_CHECKED:-ON}" '.[test,lint]'
