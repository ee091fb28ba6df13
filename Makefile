# Every target sets up what it needs in $(VENV). It takes Python 3.11 or newer, and nothing else.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: demo test test-slow check bench stubs constraints

demo: $(VENV)/.installed
	$(BIN)/python examples/whole_system.py

test: $(VENV)/.installed-test
	$(BIN)/pytest --numprocesses auto --dist loadfile -m "not slow" $(TESTS)

test-slow: $(VENV)/.installed-test $(VENV)/.installed-adapters
	$(BIN)/pytest --numprocesses auto --dist loadfile -m slow

check: $(VENV)/.installed-check $(VENV)/.installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	$(BIN)/python tools/generate_stubs.py --check
	$(BIN)/python tools/generate_coverage.py --check
	$(BIN)/python tools/generate_commands.py --check

bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks

# Run after changing a proto.
stubs: $(VENV)/.installed-check
	$(BIN)/python tools/generate_stubs.py

# Run after changing a dependency. Pins that still fit are kept. The cuda12 extra needs an older cuda-bindings
# than the tests do, so it is installed without these pins.
constraints: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --quiet --extra cuda13 --extra nvrtc \
		--group test --group adapters --group check --group bench \
		--universal --python-version 3.11 --fork-strategy fewest --no-annotate \
		--custom-compile-command "make constraints" --output-file constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "gpuloom needs Python 3.11 or newer; name one with: make PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

# pip compiles what it installs, but not an editable project. Start-up doubles without bytecode.
$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q -j 0 libs services
	@touch $@

# Dependency groups need pip 25.1.
$(VENV)/.installed-%: $(VENV)/.installed
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --group $*
	@touch $@
