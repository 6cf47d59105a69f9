# Sourced by the scripts beside it. `use_environment FOLDER [EXTRA]` installs the checkout there and activates it.

project=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

find_python() {
    local candidate
    for candidate in ${PYTHON:-python3 python3.12 python3.11}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    echo "RegSure needs Python 3.11 or later. Install it, or set PYTHON to its path." >&2
    return 1
}

use_environment() {
    local folder=$project/$1 python wanted
    wanted=$(cat "$project/pyproject.toml" "$project"/regsure/requirements/*.txt - <<<"$project" | cksum)
    if [ "$(cat "$folder/installed" 2>/dev/null)" != "$wanted" ]; then
        python=$(find_python)
        echo "Installing RegSure and its packages into $folder" >&2
        "$python" -m venv "$folder"
        "$folder/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$project${2:+[$2]}"
        echo "$wanted" >"$folder/installed"
    fi
    export PATH=$folder/bin:$PATH
}
