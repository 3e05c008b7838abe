# Sourced from the repository's root. Installs this checkout and pytest into .venv, at the locked versions.
if [ ! -x .venv/bin/pip ] && ! "${PYTHON:-python3}" -m venv .venv; then
  echo "The tests need Python 3.10 or later, with its venv module. On Debian and Ubuntu that is python3-venv." >&2
  exit 1
fi
if ! command -v "${CC:-cc}" >/dev/null; then
  echo "The tests need a C compiler. Install gcc or clang, or name one in CC." >&2
  exit 1
fi
export PATH="$PWD/.venv/bin:$PATH"
install=(pip install -q --disable-pip-version-check -c tests/locks/tests.txt)
"${install[@]}" cmake ninja scikit-build-core pytest pytest-timeout pytest-xdist pyyaml
# The settings go in the environment, as the pip that comes with Python 3.10 may have no option for them.
SKBUILD_BUILD_DIR=.venv/build SKBUILD_CMAKE_DEFINE="LEAKBLAME_STRICT=ON;LEAKBLAME_CHECKED=${LEAKBLAME_CHECKED:-ON}" \
  "${install[@]}" --no-build-isolation .
