PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-oldest test-slow test-vendor lint docs targets benchmarks peers language-models

demo: $(VENV)/installed
	mkdir -p build/demo
	$(BIN)/python samples/first_plugin/make_model.py build/demo/vendor.onnx
	$(BIN)/onnx-plugin convert build/demo/vendor.onnx -o build/demo/standard.onnx \
		--plugins samples/first_plugin/acme_plugin.py --require-verified --report build/demo/report.html

test: $(VENV)/installed
	$(BIN)/pytest -n auto --maxprocesses 8

test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install --quiet -c tests/oldest.txt -e ".[test]" pytest-xdist
	.venv-oldest/bin/pytest -n auto --maxprocesses 8

test-slow: peers
	$(BIN)/pytest -n auto --maxprocesses 4 -m slow

# Only the float32 model, which the slow tests read. The script keeps what it has built before.
language-models:
	bash "$${ONNX_PLUGIN_CORPUS:?}/make_llm.sh" "$${ONNX_PLUGIN_LANGUAGE_MODELS:?}" fp32 fp32

# In an environment of its own, since the vendors' packages bring their own pins.
test-vendor:
	$(PYTHON) -m venv .venv-vendor
	.venv-vendor/bin/python -m pip install --quiet -e ".[test]"
	sh tests/vendor/install.sh .venv-vendor/bin/python
	.venv-vendor/bin/pytest -m vendor tests/vendor

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(VENV)/installed
	$(BIN)/python docs/make_op_table.py docs/ops.md

targets: peers
	for runtime in mnn opencv openvino tract; do \
		$(BIN)/onnx-plugin probe $$runtime -o converters/targets/builtin/measured/$$runtime.toml || exit 1; \
	done

benchmarks: peers
	$(BIN)/python -m benchmarks

peers: $(VENV)/installed
	$(BIN)/python -m pip install --quiet -e ".[peers]"

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	touch $@
