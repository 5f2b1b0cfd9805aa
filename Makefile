PYTHON ?= python3
BIN := .venv/bin
BUILD_TOOLS := scikit-build-core nanobind cmake ninja
NATIVE_SOURCES := $(shell find src tests benchmarks -name '*.c' -o -name '*.cpp' -o -name '*.h' -o -name '*.hpp')

.PHONY: setup demo test lint bench synthesis constraints clean

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt CMakeLists.txt $(NATIVE_SOURCES)
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt $(BUILD_TOOLS)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m pip install -q -c constraints.txt --no-build-isolation -e '.[dev]'
	touch $@

demo: setup
	$(BIN)/tvm-ext demo

test: setup
	$(BIN)/python -m pytest -n auto --dist worksteal $(PYTEST_FLAGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run --Werror $(NATIVE_SOURCES)

bench: setup
	$(BIN)/python -m benchmarks

synthesis: setup
	$(BIN)/python -m benchmarks.synthesis
	$(BIN)/python -m benchmarks.resources check

constraints: setup
	$(BIN)/python -m pip install -q uv
	printf '%s\n' $(BUILD_TOOLS) onnxscript | $(BIN)/uv pip compile -q pyproject.toml - --extra dev --universal \
		--python-version 3.10 --no-annotate --custom-compile-command 'make constraints' -o constraints.txt

clean:
	rm -rf .venv build dist
