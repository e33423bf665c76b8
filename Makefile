PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --constraint constraints.txt
DEMO := build/demo
PACKAGES := fewbytes train export edge_runtime server_runtime harness benchmarks

.PHONY: setup test-setup demo test lint

setup: .venv/installed

test-setup: .venv/installed-test .venv-tflite/installed

demo: setup
	$(BIN)/python -m train --fleet $(DEMO) --overwrite
	$(BIN)/python -m export.device --fleet $(DEMO) --d 6
	$(BIN)/python -m export.server --fleet $(DEMO)
	$(BIN)/python -m harness --fleet $(DEMO)

# The tests start hundreds of processes. Under PYTHONDONTWRITEBYTECODE each would compile our sources.
test: test-setup
	$(BIN)/python -m compileall -q $(PACKAGES)
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile \
		--no-loadscope-reorder $(ARGS)

lint: .venv/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	touch $@

.venv/installed-test: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[test]'
	touch .venv/installed $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit( \
		"fewbytes needs Python 3.11 to 3.13; name one, as in: make PYTHON=python3.12 $(MAKECMDGOALS)")'
	$(PYTHON) -m venv .venv

# tflite-runtime's last release, and a TFLite Micro as old as Arduino's, need Python 3.11 and numpy 1,
# so they live apart. The second names TensorFlow as a dependency, which the tests do not need.
.venv-tflite/installed: Makefile
	if [ "$$(uname)" = Linux ] && python3.11 -c '' 2>/dev/null; then \
		python3.11 -m venv .venv-tflite && \
		.venv-tflite/bin/pip install --disable-pip-version-check --no-deps \
			numpy==1.26.4 tflite-runtime==2.14.0 \
			"tflite-micro==0.dev20231115234459; platform_machine == 'x86_64'" && \
		touch $@; \
	else echo "No Python 3.11 on Linux here: the tests of the old TFLite runtimes will skip."; fi
