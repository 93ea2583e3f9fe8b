# Benchmarks and tests with heavy dependencies are modules of their own under internal/, as are such examples.
MODULES := . $(patsubst %/go.mod,%,$(shell find examples internal -name go.mod -not -path '*/testdata/*' | sort))
FUZZTIME ?= 5s

# each runs a command in every module, and fails at the end if it failed in any.
each = status=0; for module in $(MODULES); do (cd $$module && $(1)) || status=1; done; exit $$status

.PHONY: test lint test-rabbitmq3 fuzz chaos bench

test test-rabbitmq3 chaos: export SWITCHYARD_REQUIRE_SERVERS = 1

test:
	@scripts/install-tools test
	@# Compiled here once, or each package that starts a NATS server would compile it at the same time.
	@go build -buildvcs=false -o /dev/null ./internal/testserver/natsserver
	@$(call each,go test -race -count=1 -timeout 15m ./...)

# Only here does .tools come first on PATH: the tests look there by themselves.
lint: export PATH := $(CURDIR)/.tools/bin:$(CURDIR)/.tools/env/bin:$(PATH)
lint:
	@scripts/install-tools lint
	@$(call each,go vet ./... && golangci-lint run --config "$(CURDIR)/.golangci.yml" ./...)

test-rabbitmq3:
	@scripts/install-tools test rabbitmq3
	SWITCHYARD_RABBITMQ=3 go test -race -count=1 -timeout 15m ./transport/amqp/...

fuzz:
	@$(call each,"$(CURDIR)/scripts/fuzz" $(FUZZTIME))

chaos:
	@scripts/install-tools test
	SWITCHYARD_CHAOS=long go test -count=1 -timeout 2h -p 1 -v ./... -run "TestLong|TestNothingLeaks"

bench:
	@scripts/install-tools test >&2
	cd internal/bench && go run . $(ARGS)
