name: gradrace gate
description: Fail a pull request that makes an autograd engine slower, or its gradients wrong.
branding:
  icon: activity
  color: blue

inputs:
  engines:
    description: Engine files, or entry points of the package, with commas or lines between. By default, all of the latter.
  package:
    description: The folder of a package that offers engines, with any extras, as in ".[fast]". Each side installs its own.
  requirements:
    description: A requirements file, for what an engine file imports. Each side installs its own.
  base:
    description: The revision to compare with. By default, what the pull request is merged into, or what a push replaced.
  flags:
    description: Further flags of `gradrace regress`, such as "--scenarios mlp,ode --budget 120 --strict".
  working-directory:
    description: The folder of the checkout to which the other paths are relative.
    default: .
  python-version:
    description: The Python of both sides, from 3.11 to 3.14.
    default: "3.11"

outputs:
  outcome:
    description: One of "passes", "undecided", "fails" and "error".
    value: ${{ steps.gate.outputs.outcome }}
  folder:
    description: The folder that has gate.md and gate.json, if the gate came to a verdict.
    value: ${{ steps.gate.outputs.folder }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}

    # hashFiles sees only the caller's workspace. One wheel serves every Python, and every CPU of an architecture.
    - id: wheel
      name: Name gradrace's wheel
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        digest=$({
          uname -sm
          getconf GNU_LIBC_VERSION 2>/dev/null || uname -r
          find -L action.yml pyproject.toml gradrace rust_engine \( -name target -o -name __pycache__ \) -prune \
            -o -type f -exec shasum -a 256 {} +
        } | LC_ALL=C sort | shasum -a 256)
        key=gradrace-wheel-${digest:0:24}
        printf '%s\n' "key=$key" "folder=$RUNNER_TEMP/$key" >> "$GITHUB_OUTPUT"

    - id: cache
      uses: actions/cache/restore@v5
      with:
        key: ${{ steps.wheel.outputs.key }}
        path: ${{ steps.wheel.outputs.folder }}

    # The caller's flags for rustc may name this CPU, and the next runner may have another.
    - name: Build gradrace
      if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        WHEEL: ${{ steps.wheel.outputs.folder }}
      run: |
        unset CARGO_ENCODED_RUSTFLAGS
        export RUSTFLAGS='' CARGO_TARGET_DIR="$RUNNER_TEMP/gradrace-target"
        cd "$GITHUB_ACTION_PATH"
        "$PYTHON" -I -m pip wheel --no-deps --wheel-dir "$WHEEL" .

    # Saved now, so that a gate that fails keeps it, and before any code of the pull request has run.
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        key: ${{ steps.wheel.outputs.key }}
        path: ${{ steps.wheel.outputs.folder }}

    - id: install
      name: Install gradrace
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        WHEEL: ${{ steps.wheel.outputs.folder }}
      run: |
        unset PYTHONPATH
        cd "$GITHUB_ACTION_PATH"
        venv=$(mktemp -d "$RUNNER_TEMP/gradrace-XXXXXX")
        wheels=("$WHEEL"/*.whl)
        "$PYTHON" -I -m venv --without-pip "$venv"
        "$PYTHON" -I -m pip --python "$venv/bin/python" install --quiet -c constraints.txt "${wheels[0]}[gate]"
        echo "python=$venv/bin/python" >> "$GITHUB_OUTPUT"

    - id: gate
      name: Run the gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        GATE_PYTHON: ${{ steps.install.outputs.python }}
        GATE_ENGINES: ${{ inputs.engines }}
        GATE_PACKAGE: ${{ inputs.package }}
        GATE_REQUIREMENTS: ${{ inputs.requirements }}
        GATE_BASE: ${{ inputs.base }}
        GATE_FLAGS: ${{ inputs.flags }}
      run: |
        unset PYTHONPATH
        exec "$GATE_PYTHON" -P -B -m gradrace.cli.action
