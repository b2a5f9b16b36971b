# Each target makes .venv and installs what it needs there. It takes Python 3.11+ and a C compiler.
#
#   make bench      the paper's grep and sort on 1 GB; ARGS="paper --size 5GB" goes to `fastmr bench`
#   make test       the tests on one machine; ARGS="-k sort" goes to pytest
#   make cluster    the tests on hosts in network namespaces, with sshd and Ray; as root
#   make build      install fastmr into .venv, or recompile what changed in ext/
#   make lint       ruff, cython-lint, mypy and import-linter
#   make sanitize   the native tests under AddressSanitizer and UndefinedBehaviorSanitizer (Linux, gcc)
#   make releases   build earlier releases from git history; run their examples, and resume their runs, on this one
#   make wheel      an sdist, and a wheel built from it, in dist/
#   make race       fastmr beside other engines; ARGS goes to benchmarks/race.py and benchmarks/everyday.py
#   make clean      remove .venv and everything built

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet
NATIVE := setup.py $(wildcard ext/fastmr/_native/*)
SANITIZED := build/sanitize
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: bench test cluster build lint sanitize releases wheel race clean
.PRECIOUS: .venv/group-%

bench: build
	$(BIN)/fastmr bench $(ARGS)

# Many tests wait for a timeout or a server, so four processes suit even two cores.
test: build .venv/group-test
	$(BIN)/pytest -n 4 --dist worksteal -q -rsfE --ignore tests/cluster $(ARGS)

cluster: build .venv/group-test
	$(BIN)/pytest -n 4 --dist worksteal -q -rsfE tests/cluster $(ARGS)

build: .venv/compiled

lint: build .venv/group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint ext
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# Python itself is not instrumented, so the runtime is preloaded, with the C++ library whose exceptions it intercepts.
sanitize: build .venv/group-test
	FASTMR_SANITIZE=1 $(BIN)/python setup.py --quiet build --build-base $(SANITIZED) --build-lib $(SANITIZED)/lib
	LD_PRELOAD="$$($(CC) -print-file-name=libasan.so) $$($(CC) -print-file-name=libstdc++.so.6)" \
	ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 PYTHONMALLOC=malloc \
	PYTHONPATH="$(CURDIR)/$(SANITIZED)/lib" $(BIN)/pytest -q --capture=sys -p no:cacheprovider tests/native

releases: build .venv/group-test build/release-0.1.0
	$(BIN)/pytest -q -rsfE tests/releases

# Speed does not matter there.
build/release-0.1.0: | .venv/group-build
	rm -rf $@.new && mkdir -p $@.new
	git archive f365a51 | tar -x -C $@.new
	cd $@.new && CC=$(CURDIR)/.ci/unoptimized-cc $(CURDIR)/$(BIN)/python setup.py --quiet build_ext --inplace
	mv $@.new $@

wheel: .venv/group-build
	rm -rf dist
	$(BIN)/python -m build --quiet --no-isolation

race: build .venv/group-peers
	$(BIN)/python benchmarks/race.py $(ARGS)
	$(BIN)/python benchmarks/everyday.py $(ARGS)

clean:
	rm -rf .venv build dist src/*.egg-info src/fastmr/_native/*.so src/fastmr/_native/sources.sha256

.venv/created:
	@$(PYTHON) -c 'import sys; sys.exit("fastmr needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(INSTALL) "pip>=25.1"
	@touch $@

.venv/group-%: pyproject.toml .venv/created
	$(INSTALL) --group $*
	@touch $@

.venv/installed: .venv/group-build
	@echo "Installing fastmr and compiling its engine. This takes a minute or two, once."
	$(INSTALL) --no-build-isolation --editable ".[plot]"
	@touch $@ .venv/compiled

.venv/compiled: $(NATIVE) | .venv/installed
	@[ -z "$$(find $(NATIVE) -newer $@)" ] || $(BIN)/python setup.py --quiet build_ext --inplace
	@touch $@
