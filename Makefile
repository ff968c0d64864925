# `make run` and `make test` install what they lack, through apt and with sudo unless you are root.

SHELL := /bin/bash
export LANEMAP_TOOLS ?= /var/tmp/lanemap-tools
export PATH := $(HOME)/.cargo/bin:$(PATH)
LANEMAP := $(or $(CARGO_TARGET_DIR),target)/release/lanemap

.PHONY: run build tools test test-gpu lint ptx package

run: build
	$(LANEMAP) map
	@if ! $(LANEMAP) devices --json | grep -F '"cuda": {' >/dev/null; then \
	    printf '\nThere is no GPU to measure here, so the next map is of a SIMULATED machine with one bad link.\n\n'; \
	    $(LANEMAP) map --simulate pcie-8 --fault gpu3:narrow; \
	fi

build: tools
	cargo build --release --locked -p lanemap

tools:
	@.ci/build-tools.sh

test: tools
	@for script in .ci/setup.d/*.sh; do bash "$$script" || exit; done
	cargo test --workspace --locked --no-fail-fast

# They share one GPU, so they take turns.
test-gpu: tools
	cargo test --release --locked -p lanemap --test gpu -- --ignored --test-threads 1 --nocapture

lint: tools
	@for script in .ci/lint.d/*.sh; do echo "$$script"; bash "$$script" || exit; done

ptx:
	@source .ci/common.sh && need_python_tools && "$$python_tools/python" kernels/cuda/compile.py

package: build
	deploy/package/build.sh $(LANEMAP) dist
