PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
# mypy and import-linter need the pack under a name that Python can import.
LINKED := .cache/linked
# Both runs share one cache, so that the libraries are analysed once.
MYPY := $(BIN)/mypy --cache-dir $(CURDIR)/.mypy_cache
# Compiling every installed module takes minutes. Python compiles the imported ones, and caches them.
export PIP_COMPILE := 0
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test pytest lint bench rehearse test-real

demo: $(VENV)/.installed
	rm -rf out/demo
	$(BIN)/unislider render photos/cat.jpg "Make it night" --model miniature --axis morph --out out/demo

test: $(VENV)/.tools
	$(MAKE) --no-print-directory --jobs 2 lint pytest

pytest: $(VENV)/.tools
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadgroup

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(LINKED) && mkdir -p $(LINKED)/pack
	cp -r __init__.py nodes unislider_core training $(LINKED)/pack
	cd $(LINKED) && $(MYPY) --config-file $(CURDIR)/pyproject.toml pack/__init__.py pack/nodes pack/unislider_core
	$(MYPY) --explicit-package-bases training benchmarks scripts launch.py
	PYTHONPATH=$(LINKED) $(BIN)/lint-imports --no-cache

bench: $(VENV)/.tools
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks

rehearse: $(VENV)/.tools
	$(BIN)/python -m pytest -s -m rehearsal

test-real: $(VENV)/.tools
	$(BIN)/python -m pytest -s -m real

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml requirements.txt | $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.tools: pyproject.toml requirements.txt scripts/install_comfyui.py | $(VENV)/pyvenv.cfg
	$(BIN)/pip install --quiet --editable '.[test]'
	$(BIN)/python scripts/install_comfyui.py
	$(BIN)/python scripts/install_browser.py
	touch $@ $(VENV)/.installed
