# Sourced by the scripts beside it: installs this checkout, with the extras in $1, into .venv.
install_dtrain() {
    [ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".${1:+[$1]}"
}
