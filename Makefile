PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
DEMO_READY := .venv/.installed-for-demo
LAYERS := executor exporter formats importer ir mappings verification

.PHONY: demo test lint typecheck wheel-check

demo: $(DEMO_READY)
	@mkdir -p build
	$(BIN)/graphferry convert fixtures/keras_cnn/saved_model build/demo.onnx

test: $(READY)
	$(BIN)/pytest -n auto -q

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

typecheck: $(READY)
	$(BIN)/mypy graphferry

# The wheel, installed away from the checkout with each dependency at its floor, must convert the fixtures.
wheel-check: $(READY)
	@rm -rf build/lib build/dist
	$(BIN)/python -m build --wheel --outdir build/dist . > /dev/null
	$(BIN)/python scripts/check_floors.py build/dist/*.whl

$(READY): EXTRA := dev
$(DEMO_READY): EXTRA := tensorflow
$(READY) $(DEMO_READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[$(EXTRA)]"
	@$(BIN)/python -m compileall -q graphferry $(LAYERS)
	@touch $@
