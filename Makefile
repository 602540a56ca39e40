PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Two workers with one thread each. A file's tests stay together, since they share fixtures.
PYTEST := -m pytest --numprocesses 2 --dist loadfile
test quick lowest: export OMP_NUM_THREADS = 1

.PHONY: install demo test quick lint kernels wheel lowest docs site

install: $(INSTALLED)

$(INSTALLED): setup.cfg setup.py constraints.txt $(wildcard embedcache/encoders/transformer/kernels/*.[ch])
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@

demo: install
	$(BIN)/embedcache train linear --train examples/messages-train.csv --test examples/messages-test.csv \
		--model all-MiniLM-L6-v2 --encode-missing --out demo/run --overwrite
	$(BIN)/embedcache predict demo/run examples/messages-test.csv --out demo/predictions.csv --overwrite

test: install
	$(BIN)/python $(PYTEST)

quick: install
	HF_HUB_OFFLINE=1 $(BIN)/python $(PYTEST) -m "not hub and not ray and not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kernels: install
	bash .ci/check-kernels

wheel: install
	bash .ci/check-wheel

lowest:
	$(PYTHON) -m venv build/lowest
	build/lowest/bin/pip install --quiet --constraint .ci/lowest.txt --editable ".[all,dev]"
	build/lowest/bin/python $(PYTEST) -m "not hub and not ray and not slow"

docs: install
	$(BIN)/python docs/reference.py > docs/commands.md
	$(BIN)/python docs/settings.py > docs/settings.md
	$(BIN)/python docs/api.py > docs/api.md

site: install
	$(BIN)/mkdocs build --strict
