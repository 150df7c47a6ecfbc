# Sourced by the other scripts. Installs the checkout into a virtual environment unless that is up
# to date, and sets `root` and `python`.
#
#   PYTHON       the interpreter to use; python3 by default
#   JAX_VERSION  the release of jax to install; by default the newest that the interpreter runs

root=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/.." && pwd)
base_python=${PYTHON:-python3}

# Or the checkout's jaxgemm/ would hide the installed package and its extension.
export PYTHONSAFEPATH=1

fail() {
  echo "error: $*" >&2
  exit 1
}

has_nvidia_gpu() {
  [[ $(nvidia-smi -L 2>/dev/null) == GPU* ]]
}

# Of all that a verbose pip prints: its stages, and each file that has been compiled.
show_progress() {
  local line
  while read -r line; do
    case $line in
      \[[0-9]*\]\ *) echo "  ${line%% *} ${line##*[/ ]}" ;;
      'Installing build dependencies: started') echo "  Fetching the compiler" ;;
      'Installing collected packages: '*jaxgemm*) echo "  Installing the packages" ;;
    esac
  done >&2
}

source_digest() {
  "$python" - "$root" <<'PYTHON'
import hashlib, pathlib, sys

root, digest = pathlib.Path(sys.argv[1]), hashlib.sha256()
files = [root / "CMakeLists.txt", root / "pyproject.toml"]
files += [path for folder in ("cmake", "ffi", "jaxgemm") for path in (root / folder).rglob("*")]
for path in sorted(files):
    if path.is_file() and path.suffix not in (".pyc", ".so"):
        digest.update(bytes(path.relative_to(root)) + b"\0" + path.read_bytes())
print(digest.hexdigest())
PYTHON
}

version=$("$base_python" -c 'import sys; print("%d.%d" % sys.version_info[:2])') ||
  fail "cannot run '$base_python'. Install Python 3.11 or later, or set PYTHON to its path."
"$base_python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
  fail "'$base_python' is Python $version, but jaxgemm needs 3.11 or later. Set PYTHON to one."

venv=$root/.venv-$version
python=$venv/bin/python
if ! "$python" -m pip --version >/dev/null 2>&1; then
  "$base_python" -m venv --clear "$venv" ||
    fail "'$base_python' cannot make a virtual environment in $venv." \
      "On Debian and Ubuntu, install python$version-venv and python$version-dev."
fi

requirements=("$root[test]")
if has_nvidia_gpu; then requirements=("$root[test,cuda]"); fi
if [[ -n ${JAX_VERSION:-} ]]; then requirements+=("jax==$JAX_VERSION"); fi

stamp=$venv/installed
wanted="$(source_digest) ${requirements[*]}"
if [[ ! -f $stamp || $(<"$stamp") != "$wanted" ]]; then
  echo "Installing jaxgemm into $venv. Compiling its kernels takes about 20 minutes on one core," \
    "and this machine has $(getconf _NPROCESSORS_ONLN)." >&2
  rm -f "$stamp"
  log=$venv/install.log
  if ! (
    set -o pipefail
    "$python" -m pip install --verbose --disable-pip-version-check "${requirements[@]}" 2>&1 |
      tee "$log" | show_progress
  ); then
    tail -n 40 "$log" >&2
    fail "the installation failed; see $log. It needs a C++20 compiler and Python's headers."
  fi
  echo "$wanted" >"$stamp"
fi
