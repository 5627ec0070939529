# Sourced by the other tools: `ensure [EXTRAS]` makes .venv and installs the project if need be.
root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
venv=${EVOKM_VENV:-$root/.venv}

ensure() {
    stamp="$venv/.installed-${1:-core}"
    wanted="$root $(cat "$root/pyproject.toml" "$root"/evokm_node/native/*.[ch] | cksum)"
    [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
    echo "Installing evokm-node${1:+[$1]} into $venv" >&2
    [ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv" >&2
    "$venv/bin/python" -m pip install --quiet --editable "$root${1:+[$1]}" >&2 </dev/null
    echo "$wanted" >"$stamp"
}
