# Each target installs what it needs. Only Rust has to be there first, and Java and Maven for `bench`.

CONDA := $(firstword $(foreach client,micromamba mamba conda,$(shell command -v $(client))))
INSTALL := .ci/install-package
CONDA_TOOLS := docker-compose etcd kubernetes-client kubernetes-server
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/queuecost/tools

.PHONY: run test test-all bench steady gate lint rabbitmq chromium mosquitto conda-tools

# The default comparison, or: make run ARGS="ci-smoke --repeat 3"
run: rabbitmq
	cargo run --release --locked -- run $(ARGS)

# Most tests wait for a broker, so more run at once than there are cores.
export RUST_TEST_THREADS ?= 6

test: rabbitmq chromium mosquitto
	cargo test --locked $(ARGS)
	@echo "Not run: the tests listed as ignored. make test-all runs them too." >&2

test-all: conda-tools chromium mosquitto
	PATH="$(TOOLS)/bin:$$PATH" cargo test --locked $(ARGS) -- --include-ignored

# All of it, or: make bench ARGS="steady flat-out --repeat 5" PERFTEST_VERSION=2.25.0
bench: rabbitmq
	@command -v mvn >/dev/null || { echo "error: this needs Java 25 and Maven 3.10" >&2; exit 1; }
	cargo bench --locked --bench perftest -- $(ARGS)

# The steady-memory estimate against runs of up to 130 minutes. All designs, or: make steady ARGS="shards-32"
steady: rabbitmq
	cargo build --release --locked
	benches/steady.sh target/release/queuecost results/steady $(ARGS)

# How often the gate is right on ci-smoke, in about two hours. It can be stopped, and goes on where it was.
gate: rabbitmq
	cargo build --release --locked
	benches/gate.sh target/release/queuecost results/gate $(ARGS)

lint:
	@command -v shellcheck >/dev/null || $(INSTALL) shellcheck
	cargo fmt --check
	cargo clippy --locked --all-targets -- -D warnings
	shellcheck .ci/run $(INSTALL) benches/*.sh

# With a conda client, queuecost installs RabbitMQ itself.
rabbitmq:
	@test -n "$(CONDA)" || test -d /usr/lib/rabbitmq || command -v rabbitmq-server >/dev/null || $(INSTALL) rabbitmq-server

chromium:
	@command -v chromium >/dev/null || $(INSTALL) chromium

mosquitto:
	@command -v mosquitto_sub >/dev/null || $(INSTALL) mosquitto-clients

conda-tools:
	@test -n "$(CONDA)" || { echo "error: this needs micromamba, mamba or conda" >&2; exit 1; }
	@grep -qsx "$(CONDA_TOOLS)" "$(TOOLS)/.installed" || { \
		echo "installing $(CONDA_TOOLS) into $(TOOLS), once" >&2 && \
		rm -rf "$(TOOLS)" && \
		"$(CONDA)" create --yes --quiet --override-channels --channel conda-forge --prefix "$(TOOLS)" $(CONDA_TOOLS) && \
		echo "$(CONDA_TOOLS)" >"$(TOOLS)/.installed"; }
