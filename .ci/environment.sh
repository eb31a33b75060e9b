# Creates and enters the package environments. Sourced by ./dev and the scripts that it calls.

# Outside the checkout, because conda's compilers do not work from a path with spaces.
cache=${DERAIL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/derail}
jobs=${DERAIL_JOBS:-$(nproc)}
environment_file=$root/environment.yml

die() {
  echo "dev: $*" >&2
  exit 2
}

# The wheel needs the licences of the environment $1, which are otherwise only in conda's own cache.
keep_licences() {
  local record texts
  mkdir -p "$1/licenses"
  for record in "$1"/conda-meta/*.json; do
    texts=$(sed -n 's/.*"extracted_package_dir": "\([^"]*\)".*/\1/p' "$record")/info/licenses
    [[ ! -d $texts ]] || cp -rT "$texts" "$1/licenses/$(basename "$record" .json)" || return
  done
}

# Sets $created to the environment that the file $1 describes, and creates it if need be. With
# "light" as $2, the packages above the file's line "From here on" are enough. The rest are added to
# the same folder later, so that nothing has to be compiled again.
create_environment() {
  [[ $cache != *" "* ]] || die "'$cache' has a space in it; set DERAIL_CACHE to a path without one"
  created=$cache/env-$(grep -v '^ *#' "$1" | cksum | cut -d' ' -f1)
  local file=$1 marker=$created/.${2:-complete} tool
  [[ -f $marker ]] && return
  tool=$(command -v micromamba || command -v mamba || command -v conda) ||
    die "found no micromamba, mamba or conda. Install one of them (micromamba is a single file)," \
      "or bring your own packages as docs/building.md describes."
  mkdir -p "$cache"
  (
    flock 9
    [[ -f $marker ]] && exit
    echo "dev: installing packages into $created" >&2
    if [[ ${2-} == light ]]; then
      file=$created-light.yml
      sed '/# From here on/,$d' "$1" >"$file"
    fi
    if [[ -f $created/.light ]]; then
      MAMBA_ALWAYS_YES=true "$tool" env update --quiet --prefix "$created" --file "$file" >&2
    else
      rm -rf "$created"
      "$tool" env create --quiet --yes --prefix "$created" --file "$file" >&2
    fi && keep_licences "$created" && touch "$created/.light" "$marker"
  ) 9>"$created.lock" || die "could not install the packages of $1"
}

# Makes use_environment take the same packages with a CUDA LibTorch, nvcc and the CUDA headers.
use_cuda_packages() {
  mkdir -p "$cache"
  local draft=$cache/cuda.$$
  {
    sed 's/\(libtorch=.*=\)cpu_mkl/\1cuda130_mkl/' "$root/environment.yml"
    printf '  - %s\n' cuda-version=13.0 cuda-nvcc cuda-cudart-dev lib{cublas,cusolver,cusparse}-dev
  } >"$draft"
  environment_file=$cache/cuda-$(cksum <"$draft" | cut -d' ' -f1).yml
  mv "$draft" "$environment_file"
  # So that a machine without a driver can build.
  export CONDA_OVERRIDE_CUDA=13.0
}

# Sets $prefix and puts its tools first on PATH. $1 may be "light", as for create_environment.
use_environment() {
  create_environment "$environment_file" "${1-}"
  prefix=$created
  export PATH=$prefix/bin:$PATH
  # These let checkouts share compiled objects, precompiled headers included.
  export CCACHE_DIR=${CCACHE_DIR:-$cache/ccache} CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
  export CCACHE_DEPEND=1
}

# Every C++ file under the current folder, separated by NULs.
cpp_files() {
  find model sim props bench tests fixtures \( -name '*.cc' -o -name '*.h' -o -name '*.cu' \) -print0
}
