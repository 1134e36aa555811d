# shellcheck shell=bash
# Sourced by the Python package's scripts, at the root of the repository.

# install_python PROFILE: builds the package with a Cargo profile, installs it in a virtual
# environment for that profile, and puts the environment on the path.
install_python() {
    export VIRTUAL_ENV=$PWD/target/python/$1 PIP_DISABLE_PIP_VERSION_CHECK=1
    # CI installs in the background, and may not be done when the tests get here.
    mkdir -p target/python
    if command -v flock >/dev/null; then
        exec 9>"$VIRTUAL_ENV.lock"
        flock 9
    fi
    if ! cmp -s python/requirements-dev.txt "$VIRTUAL_ENV/requirements.txt"; then
        announce python3 -m venv "$VIRTUAL_ENV"
        announce "$VIRTUAL_ENV/bin/pip" install -q -r python/requirements-dev.txt
        cp python/requirements-dev.txt "$VIRTUAL_ENV/requirements.txt"
    fi
    PATH=$VIRTUAL_ENV/bin:$PATH
    # It shares the Rust crate's dependencies, but must not replace the tool that its tests run.
    local shared=${CARGO_TARGET_DIR:-$PWD/target}
    CARGO_BUILD_BUILD_DIR=$shared CARGO_TARGET_DIR=$PWD/target/python/built \
        MATURIN_PEP517_ARGS="--profile $1" announce pip install -q --no-build-isolation ./python
    exec 9>&-
}
